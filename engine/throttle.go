package engine

import (
	"math"
	"time"

	"golang.org/x/time/rate"
)

// throttle is the rows_per_second that the log and all loads share. Rows are paid for after they are read, in
// helpings of at most a quarter of a second's worth.
//
// The log must never wait for a load, so it waits only on its own account, and loads get what it leaves.
type throttle struct {
	all, log *rate.Limiter
	helping  int64
}

func newThrottle(rowsPerSecond int) throttle {
	if rowsPerSecond <= 0 {
		return throttle{helping: math.MaxInt64}
	}
	limit, helping := rate.Limit(rowsPerSecond), max(rowsPerSecond/4, 1)
	return throttle{rate.NewLimiter(limit, helping), rate.NewLimiter(limit, helping), int64(helping)}
}

// payLoad returns how long a load must wait after reading some rows.
func (t throttle) payLoad(rows int64) time.Duration { return t.pay(t.all, rows) }

// payLog is payLoad for the log.
func (t throttle) payLog(rows int64) time.Duration {
	t.pay(t.all, rows)
	return t.pay(t.log, rows)
}

func (t throttle) pay(account *rate.Limiter, rows int64) (wait time.Duration) {
	for now := time.Now(); account != nil && rows > 0; rows -= t.helping {
		wait = account.ReserveN(now, int(min(rows, t.helping))).DelayFrom(now)
	}
	return wait
}
