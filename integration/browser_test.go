package integration

import (
	"context"
	"fmt"
	"sync"
	"testing"
	"time"

	"github.com/chromedp/chromedp"

	"github.com/rowtide/rowtide/internal/testbed"
)

// browser is a tab of a headless Chromium. Any error on its console, such as a script's, fails the test.
type browser struct {
	t   *testing.T
	ctx context.Context
}

func newBrowser(t *testing.T) browser {
	options := append(chromedp.DefaultExecAllocatorOptions[:],
		chromedp.ExecPath(testbed.Chromium(t)), chromedp.NoSandbox, chromedp.WindowSize(1280, 1600))
	ctx, giveUp := context.WithTimeout(context.Background(), hang)
	ctx, quit := chromedp.NewExecAllocator(ctx, options...)
	ctx, closeTab := chromedp.NewContext(ctx)
	var listener sync.WaitGroup
	t.Cleanup(func() { closeTab(); quit(); giveUp(); listener.Wait() })
	b := browser{t, ctx}
	b.do()
	messages := chromedp.Console(ctx)
	listener.Go(func() {
		for m, err := range messages {
			if err == nil && m.Source != "network" && (m.Type == "error" || m.IsException()) {
				t.Errorf("the page logged %s", m)
			}
		}
	})
	return b
}

func (b browser) do(steps ...chromedp.Action[chromedp.Void]) {
	b.t.Helper()
	must(b.t, chromedp.Do(b.ctx, steps...))
}

func evaluate[T any](b browser, format string, args ...any) T {
	b.t.Helper()
	result, err := chromedp.Run(b.ctx, chromedp.Evaluate[T](fmt.Sprintf(format, args...)))
	must(b.t, err)
	return result
}

// see waits until an element is shown, and returns its text.
func (b browser) see(selector string) string {
	b.t.Helper()
	if err := chromedp.Do(b.ctx, chromedp.WaitVisible(chromedp.CSS(selector))); err != nil {
		b.t.Fatalf("waited in vain for %s: %v", selector, err)
	}
	return evaluate[string](b, "document.querySelector(%q).innerText ?? ''", selector)
}

func (b browser) shows(selector string) bool {
	b.t.Helper()
	return evaluate[bool](b, "document.querySelector(%q).checkVisibility()", selector)
}

// press works an element by keyboard. A page is shown before its scripts listen, so it waits for those too.
func (b browser) press(selector string) {
	b.t.Helper()
	b.see(selector)
	for evaluate[string](b, "document.readyState") != "complete" {
		time.Sleep(20 * time.Millisecond)
	}
	b.do(chromedp.Focus(chromedp.CSS(selector)), chromedp.KeyEvent("\r"))
}

func (b browser) hover(selector string) {
	b.t.Helper()
	at := evaluate[[]float64](b, "(r => [r.x + r.width / 2, r.y + r.height / 2])(document.querySelector(%q).getBoundingClientRect())", selector)
	b.do(chromedp.MouseEvent("mouseMoved", at[0], at[1]))
}
