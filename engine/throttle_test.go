package engine

import (
	"testing"
	"testing/synctest"
	"time"
)

func TestLoadsGetWhatTheLogLeaves(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		limit := newThrottle(1000)
		equal(t, limit.payLoad(10_250), 10*time.Second)
		equal(t, limit.payLog(750), 500*time.Millisecond)
		equal(t, limit.payLoad(250), 11*time.Second)
	})
}
