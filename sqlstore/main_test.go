package sqlstore

import (
	"testing"

	"go.uber.org/goleak"
)

// The tests that need a database are in integration/journal.
func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }
