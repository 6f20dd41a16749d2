package proc

import (
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestParseStat(t *testing.T) {
	stat := func(state, threads string) []byte {
		return []byte("7 (a) Z 1 (\n) " + state + " 5 6 6 0 -1 4194304 80 0 0 0 0 0 0 0 20 0 " + threads + " 0 900 2998272 3 18446744073709551615\n")
	}
	info, ok := parseStat(7, stat("S", "1"))
	assert.True(t, ok)
	assert.Equal(t, processInfo{pid: 7, parent: 5, group: 6, memory: 3 * int64(os.Getpagesize())}, info)
	info, _ = parseStat(7, stat("Z", "1"))
	assert.True(t, info.dead)
	info, _ = parseStat(7, stat("Z", "2"))
	assert.False(t, info.dead, "another thread still runs")
	_, ok = parseStat(7, stat("S", "1")[:30])
	assert.False(t, ok)
}
