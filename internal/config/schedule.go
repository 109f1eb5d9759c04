package config

import (
	"fmt"
	"strings"
	"time"

	"github.com/robfig/cron/v3"

	"github.com/rowtide/rowtide/engine"
)

const minInterval = time.Second

type interval struct {
	every time.Duration
	text  string
}

func (i interval) Next(t time.Time) time.Time { return t.Add(i.every) }
func (i interval) String() string             { return i.text }

type cronLine struct {
	spec cron.Schedule
	text string
}

// Next relies on a line with no zone being read in the zone of its argument.
func (c cronLine) Next(t time.Time) time.Time { return c.spec.Next(t.UTC()) }
func (c cronLine) String() string             { return c.text }

// parseSchedule returns nil for a continuous pipeline.
func parseSchedule(s string) (engine.Schedule, error) {
	const forms = `must be continuous, an interval such as 15m, or a cron line of five fields such as "0 * * * *"`
	s = strings.TrimPrefix(strings.Join(strings.Fields(s), " "), "@every ")
	switch every, err := ParseDuration(s); {
	case s == "continuous":
		return nil, nil
	case err == nil && every < minInterval:
		return nil, fmt.Errorf("%s is under the shortest interval, %s; for the least delay use continuous", quote(s), minInterval)
	case err == nil:
		return interval{every, s}, nil
	case strings.Contains(s, "TZ="):
		return nil, fmt.Errorf("%s names a time zone, but cron lines are read in UTC", quote(s))
	case !strings.Contains(s, " ") && !strings.HasPrefix(s, "@"):
		return nil, fmt.Errorf("%s, not %s", forms, quote(s))
	}
	spec, err := cron.ParseStandard(s)
	if err != nil {
		return nil, fmt.Errorf("%s, not %s: %s", forms, quote(s), Redact(err.Error()))
	}
	line := cronLine{spec, s}
	if line.Next(time.Now()).IsZero() {
		return nil, fmt.Errorf("%s never falls due: check its day and month", quote(s))
	}
	return line, nil
}
