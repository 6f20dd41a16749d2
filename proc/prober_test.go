package proc

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestReadinessIsNoticedSoonAndCostsASlowChildLittle(t *testing.T) {
	tries := 0
	for at := time.Duration(0); at < time.Minute; at += readinessPause(at) {
		tries++
		assert.Less(t, readinessPause(at), max(10*time.Millisecond, at/20), "for a child that gets ready just after %v", at)
	}
	assert.Less(t, tries, 350)
}
