//go:build unix

package proc

import (
	"strings"
	"testing"
	"time"
	"unicode/utf8"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestParseNotification(t *testing.T) {
	for message, want := range map[string]notification{
		"READY=1":                                  {ready: true},
		"\nREADY=1\r\nREADY=0\n":                   {ready: true},
		"READY=1\x00":                              {ready: true},
		"READY=10\nREADY\nSTATUS\nBARRIER=1":       {},
		"STATUS=READY=1":                           {status: "READY=1", hasStatus: true},
		"STATUS=a\nSTATUS=":                        {hasStatus: true},
		"WATCHDOG=1\nWATCHDOG=trigger":             {heartbeat: true, trigger: true},
		"EXTEND_TIMEOUT_USEC=1500":                 {extend: 1500 * time.Microsecond},
		"EXTEND_TIMEOUT_USEC=-1":                   {},
		"EXTEND_TIMEOUT_USEC=18446744073709551615": {extend: 9223372036854775 * time.Microsecond},
	} {
		assert.Equal(t, want, parseNotification(message), "%q", message)
	}
}

func FuzzParseNotification(f *testing.F) {
	f.Add("READY=1\nSTATUS=\xff\nWATCHDOG=1\nEXTEND_TIMEOUT_USEC=9999999999999999")
	f.Fuzz(func(t *testing.T, message string) {
		n := parseNotification(message)
		require.GreaterOrEqual(t, n.extend, time.Duration(0))
		require.True(t, utf8.ValidString(n.status))
		require.NotContains(t, n.status, "\n")
		require.True(t, !n.ready || strings.Contains("\n"+message, "\nREADY=1"))
		n.ready = true
		require.Equal(t, n, parseNotification(message+"\nREADY=1"), "a line changes only what it names")
	})
}

func TestAddMemory(t *testing.T) {
	totals := map[int]int64{10: 0, 20: 0, 30: 0}
	addMemory(totals, []processInfo{
		{pid: 1, group: 1, memory: 1 << 0},
		{pid: 10, parent: 1, group: 10, memory: 1 << 1},
		{pid: 11, parent: 1, group: 10, memory: 1 << 2},  // an orphan in the group
		{pid: 12, parent: 11, group: 12, memory: 1 << 3}, // its child, in another
		{pid: 13, parent: 12, group: 12, memory: 1 << 4},
		{pid: 20, parent: 1, group: 1, memory: 1 << 5}, // a leader that left its group
		{pid: 40, parent: 41, group: 40, memory: 1 << 6},
		{pid: 41, parent: 40, group: 40, memory: 1 << 7},
	})
	assert.Equal(t, map[int]int64{10: 2 + 4 + 8 + 16, 20: 32, 30: 0}, totals)
}
