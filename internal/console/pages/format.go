package pages

import (
	"encoding/json"
	"fmt"
	"html/template"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/rowtide/rowtide/internal/report"
	"github.com/rowtide/rowtide/internal/state"
)

var functions = template.FuncMap{
	"pipelinePath": func(name string) string { return "/pipelines/" + url.PathEscape(name) },
	"printable":    report.Printable,
	"stamp":        state.Stamp,
	"clock":        func(t time.Time) string { return t.UTC().Format("Jan 2, 15:04:05") },
	"size":         report.Size,
	"comma":        humanize.Comma,
	"count":        report.Count,
	"compact":      compact,
	"int64":        func(n int) int64 { return int64(n) },
	"span":         func(ms float64) string { return report.Span(seconds(ms / 1000)) },
	"brief":        func(ms int64) string { return brief(time.Duration(ms) * time.Millisecond) },
	"took":         func(from, to time.Time) string { return report.Span(to.Sub(from)) },
	"words":        words,
	"trimPrefix":   strings.TrimPrefix,
	"percent":      percent,
	"nextTry":      nextTry,
	"differs":      differs,
	"costOf":       costOf,
	"codeSpans":    codeSpans,
	"list":         func(items ...any) []any { return items },
	"named":        named,
	"json": func(v any) (string, error) {
		text, err := json.Marshal(v)
		return string(text), err
	},
}

func value[T any](p *T) (v T) {
	if p != nil {
		v = *p
	}
	return v
}

func comma(n int) string { return humanize.Comma(int64(n)) }

func count[N int | int64](n N, noun string) string { return report.Count(int64(n), noun) }

// named lets a template pass several values to another, as pairs of name and value.
func named(pairs ...any) map[string]any {
	m := map[string]any{}
	for i := 0; i < len(pairs); i += 2 {
		m[pairs[i].(string)] = pairs[i+1]
	}
	return m
}

// words turns completed_with_failures into Completed with failures.
func words(key any) string {
	s := strings.ReplaceAll(fmt.Sprint(key), "_", " ")
	first := min(len(s), 1)
	return strings.ToUpper(s[:first]) + s[first:]
}

// compact keeps three digits: 0.25, 840, 12.3k.
func compact(v float64) string {
	suffix := ""
	for _, next := range []string{"k", "M", "G"} {
		if v >= 999.5 {
			v, suffix = v/1000, next
		}
	}
	return strconv.FormatFloat(v, 'g', 3, 64) + suffix
}

// brief writes a duration in two units at most, to be taken in at a glance: 2.5s, 3m 20s, 2d 4h.
func brief(d time.Duration) string {
	if d < time.Minute {
		return report.Span(d)
	}
	const day = 24 * time.Hour
	large, small, names := time.Minute, time.Second, "ms"
	if d >= day {
		large, small, names = day, time.Hour, "dh"
	} else if d >= time.Hour {
		large, small, names = time.Hour, time.Minute, "hm"
	}
	text := fmt.Sprintf("%d%c", d/large, names[0])
	if rest := d % large / small; rest > 0 {
		text += fmt.Sprintf(" %d%c", rest, names[1])
	}
	return text
}

// percent goes by key ranges where the estimate is missing or passed, and stays under 100 while any is left.
func percent(p *report.Progress) int64 {
	if estimate := value(p.EstimatedRows); estimate > p.Rows && p.RangesDone < p.Ranges {
		return 100 * p.Rows / estimate
	}
	return int64(100 * p.RangesDone / max(p.Ranges, 1))
}

// nextTry is when work goes on, unless its reason says so already.
func nextTry(o report.Outcome) string {
	if o.RetryAt == nil || strings.Contains(value(o.Reason), state.Stamp(*o.RetryAt)) {
		return ""
	}
	return state.Stamp(*o.RetryAt)
}

type textSpan struct {
	Text string
	Code bool
}

// codeSpans picks out the commands that a message puts in backticks.
func codeSpans(message string) (spans []textSpan) {
	message = report.Lines(message, "")
	if strings.Count(message, "`")%2 == 1 {
		return []textSpan{{Text: message}}
	}
	for i, text := range strings.Split(message, "`") {
		spans = append(spans, textSpan{text, i%2 == 1})
	}
	return spans
}
