package main

import (
	"bufio"
	"fmt"
	"io"
	"log/slog"
	"os"
	"strings"

	"golang.org/x/term"

	"github.com/rowtide/rowtide/internal/report"
)

func isTerminal(stream any) bool {
	f, ok := stream.(*os.File)
	return ok && term.IsTerminal(int(f.Fd()))
}

// prompt asks one question and returns the answer in lower case. The end of input is the empty answer.
func (a *app) prompt(question string) string {
	fmt.Fprint(a.stderr, report.Lines(question, ""), " ")
	answer, err := bufio.NewReader(a.stdin).ReadString('\n')
	if err != nil {
		fmt.Fprintln(a.stderr)
		return ""
	}
	return strings.ToLower(strings.TrimSpace(answer))
}

// newLogger logs in UTC, as offsets are shown. The text handler escapes control characters.
func newLogger(w io.Writer) *slog.Logger {
	return slog.New(slog.NewTextHandler(w, &slog.HandlerOptions{
		ReplaceAttr: func(_ []string, attr slog.Attr) slog.Attr {
			if attr.Value.Kind() == slog.KindTime {
				attr.Value = slog.TimeValue(attr.Value.Time().UTC())
			}
			return attr
		},
	}))
}
