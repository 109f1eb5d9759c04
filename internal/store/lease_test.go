package store

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/rowtide/rowtide/internal/testbed"
)

func wantIs(t *testing.T, err, target error) {
	t.Helper()
	if !errors.Is(err, target) {
		t.Fatalf("got error %v, want %v", err, target)
	}
}

// age makes a claim's last renewal older than its holder trusts, as a freeze does.
func age(c *Claim) { c.lease.renewed.Store(new(time.Now().Add(-leaseTrusted))) }

func TestAFrozenHolderIsOutwaitedAndLosesItsLocks(t *testing.T) {
	pg := testbed.Postgres(t)
	first, second := create(t, pg.URL), create(t, pg.URL)
	old, st := claim(t, first, "shop", 10)
	saving, err := first.db.BeginTx(t.Context(), nil)
	must(t, err)
	defer saving.Rollback()
	_, err = saving.Exec(`SET LOCAL idle_in_transaction_session_timeout = 0; UPDATE pipelines SET doc = 'torn'`)
	must(t, err)
	age(old)
	wantIs(t, old.Held(), ErrClaimLost)
	pg.Exec(t, `UPDATE rowtide.leases SET expires_at = `+serverNow+` + 500`)

	next, _ := claim(t, second, "shop", 10)
	same(t, true, next.Abandoned)
	if saving.Commit() == nil {
		t.Error("the frozen save was committed")
	}
	wantIs(t, old.Save(t.Context(), st), ErrClaimLost)

	same(t, false, next.Strayed())
	must(t, old.Close())
	for !next.Strayed() {
		must(t, next.Held())
		time.Sleep(watchEvery)
	}
	same(t, true, second.Running("shop"))
}

func TestAHolderThatTrustsItsLeaseStillCannotSaveAfterATakeover(t *testing.T) {
	pg := testbed.Postgres(t)
	s := create(t, pg.URL)
	old, st := claim(t, s, "shop", 10)
	pg.Exec(t, `UPDATE rowtide.leases SET expires_at = 0`)
	claim(t, s, "shop", 10)
	wantIs(t, old.Save(t.Context(), st), ErrClaimLost)
	<-old.Context().Done()
}

func TestALeaseIsAbandonedUntilAHolderClearsUp(t *testing.T) {
	pg := testbed.Postgres(t)
	s := create(t, pg.URL)
	c, _ := claim(t, s, "shop", 10)
	same(t, false, c.Abandoned)
	age(c)
	for _, clearUp := range []bool{false, true} {
		must(t, c.Close())
		c, _ = claim(t, s, "shop", 10)
		same(t, true, c.Abandoned)
		c.Abandoned = !clearUp
	}
	must(t, c.Close())
	c, _ = claim(t, s, "shop", 10)
	same(t, false, c.Abandoned)
}

func TestTheWaitForALeaseCanBeCutShort(t *testing.T) {
	pg := testbed.Postgres(t)
	s := create(t, pg.URL)
	pg.Exec(t, `INSERT INTO rowtide.leases VALUES ('shop', 'token', 'another', `+serverNow+` + 3600000, 0)`)
	same(t, true, s.Elsewhere(t.Context(), "shop"))
	ctx, cancel := context.WithCancel(t.Context())
	defer time.AfterFunc(watchEvery, cancel).Stop()
	_, _, err := s.Claim(ctx, "shop", 10)
	wantError(t, err, "cannot claim")
}
