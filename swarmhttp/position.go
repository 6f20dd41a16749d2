package swarmhttp

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"strconv"
	"strings"

	"github.com/swarm/swarm"
)

const (
	beyond     = swarm.Oldest - 1 // a sequence that no journal reaches
	everything = beyond           // as a number of entries
)

// start is where a client asked its stream to begin.
type start struct {
	after uint64 // a sequence, or swarm.Latest
	last  uint64 // with swarm.Latest, how many entries that are still kept come first
}

func parseStart(r *http.Request) (start, error) {
	query, err := parseQuery(r, "after", "last")
	if err != nil {
		return start{}, err
	}
	// A browser that reconnects repeats its first URL, so the header wins.
	if id := r.Header.Get("Last-Event-ID"); id != "" {
		after, err := parseNumber("Last-Event-ID", id, "the number on an event's id line")
		return start{after: after}, err
	}
	if len(query["after"])+len(query["last"]) > 1 {
		return start{}, errors.New("swarm: give only one after or last")
	}
	if query.Has("last") {
		last, err := parseNumber("last", query.Get("last"), "a number of events")
		return start{swarm.Latest, last}, err
	}
	switch text := cmp.Or(query["after"]...); {
	case !query.Has("after") || strings.EqualFold(text, "latest"):
		return start{after: swarm.Latest}, nil
	case strings.EqualFold(text, "oldest"):
		return start{swarm.Latest, everything}, nil
	default:
		after, err := parseNumber("after", text, "a sequence, oldest or latest")
		return start{after: after}, err
	}
}

func parseNumber(name, text, want string) (uint64, error) {
	n, err := strconv.ParseUint(strings.TrimSpace(text), 10, 63)
	if err != nil {
		return 0, fmt.Errorf("swarm: %s is %.40q, and must be %s", name, text, want)
	}
	return n, nil
}

// resolve returns the sequence to follow the journal from. It runs before the
// headers are sent, so that a refusal can be a status code. The error is a
// *swarm.PositionError or the store's.
func (st start) resolve(ctx context.Context, s *swarm.Swarm) (uint64, error) {
	// A position past the head is refused with the journal's extent.
	var err error
	for _, err = range s.Events(ctx, beyond) {
		break
	}
	journal, ok := errors.AsType[*swarm.PositionError](err)
	switch {
	case !ok:
		return 0, err
	case st.after == swarm.Latest:
		return journal.Last - min(st.last, journal.Last+1-journal.First), nil
	case st.after+1 < journal.First || st.after > journal.Last:
		return 0, &swarm.PositionError{After: st.after, First: journal.First, Last: journal.Last}
	default:
		return st.after, nil
	}
}
