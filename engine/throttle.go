package engine

import (
	"math"
	"time"

	"golang.org/x/time/rate"
)

// throttle is the rows_per_second that the log and all loads share. Rows are paid for after they are read, in
// helpings of at most a quarter of a second's worth.
type throttle struct {
	limiter *rate.Limiter
	helping int64
}

func newThrottle(rowsPerSecond int) throttle {
	if rowsPerSecond <= 0 {
		return throttle{helping: math.MaxInt64}
	}
	helping := max(rowsPerSecond/4, 1)
	return throttle{rate.NewLimiter(rate.Limit(rowsPerSecond), helping), int64(helping)}
}

// pay returns how long to wait after reading some rows.
func (t throttle) pay(rows int64) (wait time.Duration) {
	for now := time.Now(); t.limiter != nil && rows > 0; rows -= t.helping {
		wait = t.limiter.ReserveN(now, int(min(rows, t.helping))).DelayFrom(now)
	}
	return wait
}
