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

// canDraw is false also for a terminal with no size, such as a container's that nobody is attached to.
func canDraw(f *os.File) bool {
	width, height, err := term.GetSize(int(f.Fd()))
	return err == nil && width > 0 && height > 0 && os.Getenv("TERM") != "dumb"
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
