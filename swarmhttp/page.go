package swarmhttp

import (
	"crypto/sha256"
	_ "embed" // for the page's files
	"encoding/base64"
	"io"
	"net/http"
	"strings"
	"sync"
)

var (
	//go:embed page.html
	pageHTML string
	//go:embed page.css
	pageCSS string
	//go:embed page.js
	pageJS string
)

// page is one document, so it needs no URL but its own. Its policy lets only
// this style and this script run, and lets the script make no markup from text.
var page = sync.OnceValues(func() (document, policy string) {
	document = strings.NewReplacer(
		"<style></style>", "<style>"+pageCSS+"</style>",
		"<script></script>", `<script type="module">`+pageJS+"</script>",
	).Replace(pageHTML)
	policy = "default-src 'none'; style-src " + hashSource(pageCSS) + "; script-src " + hashSource(pageJS) +
		"; connect-src 'self'; img-src data:; base-uri 'none'; form-action 'none'; frame-ancestors 'self'" +
		"; require-trusted-types-for 'script'"
	return document, policy
})

// hashSource hashes text as a browser does, which reads a checkout's CRLF as LF.
func hashSource(text string) string {
	sum := sha256.Sum256([]byte(strings.ReplaceAll(text, "\r\n", "\n")))
	return "'sha256-" + base64.StdEncoding.EncodeToString(sum[:]) + "'"
}

func servePage(w http.ResponseWriter, _ *http.Request) {
	document, policy := page()
	w.Header().Set("Content-Type", "text/html; charset=utf-8")
	w.Header().Set("Content-Security-Policy", policy)
	_, _ = io.WriteString(w, document) // fails only when the client has gone
}
