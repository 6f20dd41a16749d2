package scenario

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/swarm/swarm"
)

func TestApplyEachSecondAndAHandoverUndoNoOperator(t *testing.T) {
	pools := func(version string) declaration {
		return just(
			web(version, 2, daemon{Name: version}),
			swarm.Pool{Name: "mail", Slots: 2, Runner: daemon{Name: "mail"}},
			swarm.Pool{Name: "cache", Runner: daemon{Name: "cache"}},
		)
	}
	onMachine(t, pools("1"), func(t *testing.T, p *program) {
		repeat := func() {
			for range 200 {
				p.Apply(p.pools(pools("2"))...)
				p.Advance(time.Second)
			}
		}
		repeat()
		p = p.begin().exec(pools("2"))
		require.Equal(t, &swarm.PreviousRelease{Generation: 1, Version: "1"}, p.pool("web").Previous)
		p.mark()
		ops := []*swarm.Op{p.Rollback("web"), p.Stop("mail"), p.Scale("cache", 3)}
		for range 2 {
			repeat()
			assert.Equal(t, []string{"ready:1 ready:1", "", "ready ready ready"}, []string{p.slots("web"), p.slots("mail"), p.slots("cache")})
			assert.Len(t, p.events(swarm.KindRefused), 1)
			assert.ErrorIs(t, p.Wait(p.Apply(p.pools(pools("2"))...)), swarm.ErrRolledBack)
			_, err := p.Acquire(t.Context(), "mail")
			assert.ErrorIs(t, err, swarm.ErrStopped)
			p = p.begin().exec(pools("2"))
		}
		for _, op := range ops {
			assert.True(t, ended(op))
			assert.NoError(t, op.Err())
		}
		require.NoError(t, p.Wait(p.Start("mail")))
		assert.Equal(t, "ready ready", p.slots("mail"))
	})
}

func TestARollbackIsNoProblemOnceTheHostHasAcceptedIt(t *testing.T) {
	onRig(t, one(web("1", 2, healthy)), func(t *testing.T, r *rig) {
		require.Error(t, r.Wait(r.Update(web("2", 2, broken))))
		assert.NotEmpty(t, r.pool("web").LastRollout.Error)
		r.mark()
		require.NoError(t, r.Wait(r.Update(web("1", 2, healthy))))
		assert.Empty(t, r.pool("web").LastRollout.Error)
		assert.Empty(t, r.story())
	})
}

func TestTheEventOfARefusedCallIsBounded(t *testing.T) {
	onRig(t, nil, func(t *testing.T, r *rig) {
		require.Error(t, r.Wait(r.Scale(string(make([]byte, 1<<20))+"\xff", 1)))
		e := r.events(swarm.KindRefused)[0]
		assert.Less(t, len(e.Pool)+len(e.Error), 5000)
	})
}
