//go:build unix

package fork

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/swarm/swarm/proc/internal/backend"
)

func TestGroupsAsEachSystemTakesThem(t *testing.T) {
	u := &backend.User{GID: 20, Groups: []uint32{5, 20, 6}}
	assert.Equal(t, []uint32{5, 20, 6}, groupList("linux", u))
	assert.Equal(t, []uint32{20, 5, 6}, groupList("freebsd", u))
	u.Groups = append(u.Groups, make([]uint32, 30)...)
	assert.Len(t, groupList("freebsd", u), 33)
	assert.Equal(t, groupList("freebsd", u)[:16], groupList("darwin", u))
}

func TestAVariableIsAnArgumentOnlyAsALastResort(t *testing.T) {
	defer func(before *bool) { envTrial.expands = before }(envTrial.expands)
	l := &launch{Spec: &backend.Spec{Env: []string{"A=1", "a.b=secret"}}}

	envTrial.expands = new(true)
	env, prefix, err := l.carryPastShell("/program")
	require.NoError(t, err)
	assert.Equal(t, []string{"A=1", "SWARM_CARRIED_0=a.b=secret"}, env)
	assert.NotContains(t, strings.Join(prefix, " "), "secret")

	envTrial.expands = new(false)
	_, _, err = l.carryPastShell("/program")
	require.Error(t, err, "the shell is left out")
	l.ListenPID = true
	_, prefix, err = l.carryPastShell("/program")
	require.NoError(t, err)
	assert.Equal(t, []string{envPath, "--", "a.b=secret"}, prefix)
}

func TestWhatAShellWouldLoseIsCarriedPastIt(t *testing.T) {
	safe, fragile := splitForShell([]string{"A=1", "DYLD_LIBRARY_PATH=/lib", "a.b=1", "IFS=:", "_B=2"})
	assert.Equal(t, []string{"A=1", "_B=2"}, safe)
	assert.Equal(t, []string{"DYLD_LIBRARY_PATH=/lib", "a.b=1", "IFS=:"}, fragile)
}
