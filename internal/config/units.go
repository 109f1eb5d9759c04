package config

import (
	"fmt"
	"math"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
)

func whole[T int | int64](least, most T) func(string) (T, error) {
	return func(s string) (T, error) {
		n, err := strconv.ParseInt(strings.ReplaceAll(s, "_", ""), 10, 64)
		if err != nil || n < int64(least) || n > int64(most) {
			return 0, fmt.Errorf("must be a whole number from %d to %d, in plain digits, not %s", least, most, quote(s))
		}
		return T(n), nil
	}
}

func parseBool(s string) (bool, error) {
	switch strings.ToLower(s) {
	case "true", "yes", "on":
		return true, nil
	case "false", "no", "off":
		return false, nil
	}
	return false, fmt.Errorf("must be true or false, not %s", quote(s))
}

// ParseSize reads a number of bytes with its unit.
func ParseSize(s string) (int64, error) {
	n, err := humanize.ParseBytes(s)
	// The library drops commas, and would read 1,5GiB as 15GiB.
	if err != nil || n == 0 || n > math.MaxInt64 || strings.Contains(s, ",") {
		return 0, fmt.Errorf("must be a size above zero, such as 500MB or 1.5GiB, not %s", quote(s))
	}
	return int64(n), nil
}

var leadingDays = regexp.MustCompile(`^(\d{1,5})d(\d.*)?$`)

// ParseDuration reads a duration as Go writes it, which may also start with a number of days.
func ParseDuration(s string) (time.Duration, error) {
	match := leadingDays.FindStringSubmatch(s)
	if match == nil {
		return time.ParseDuration(s)
	}
	days, _ := strconv.Atoi(match[1])
	return time.ParseDuration(strconv.Itoa(days*24) + "h" + match[2])
}

func duration(least time.Duration) func(string) (time.Duration, error) {
	return func(s string) (time.Duration, error) {
		d, err := ParseDuration(s)
		if err != nil || d < least {
			return 0, fmt.Errorf("must be a duration of at least %s with its unit, such as 30s, 15m, 1h30m or 1d, not %s", least, quote(s))
		}
		return d, nil
	}
}
