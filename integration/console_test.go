package integration

import (
	"fmt"
	"io"
	"net/http"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/chromedp/chromedp"

	"github.com/rowtide/rowtide/internal/report"
	"github.com/rowtide/rowtide/internal/testbed"
)

func (p *pipeline) get(url string) string {
	p.t.Helper()
	reply, err := http.Get(url)
	must(p.t, err)
	defer reply.Body.Close()
	body, err := io.ReadAll(reply.Body)
	must(p.t, err)
	equal(p.t, reply.StatusCode, http.StatusOK)
	p.keepsSecrets(string(body))
	return string(body)
}

func TestConsoleInABrowser(t *testing.T) {
	r := newPair(t, "postgres", "clickhouse")
	const hostile = "<script>alert(1)"
	r.fill("t", 100)
	r.fill(`"`+hostile+`"`, 1)
	r.do("sync")
	r.exec("UPDATE t SET n = 0 WHERE id <= 40")
	r.exec("DELETE FROM t WHERE id > 98")
	r.do("sync")
	job := r.jobs()[0]
	address, err := testbed.FreeAddress()
	must(t, err)
	r.start("--listen", address)
	r.catchUp()
	b := newBrowser(t)

	b.do(chromedp.Navigate("http://" + address))
	contains(t, b.see(`[data-pipeline][data-verdict=fresh]`), "Every table is up to date", "clickhouse://")
	b.press(`[data-pipeline] h2 a`)
	contains(t, b.see("#verdict")+b.see("#objects"), "public.t", "public."+hostile)
	b.see("#throughput svg")
	b.press(fmt.Sprintf(`[data-job="%d"] a`, job.ID))
	equal(t, b.see(`#summary [data-figure=loaded]`), "42")

	var figures []string
	for _, ms := range []float64{job.Latency.Min, job.Latency.Mean, job.Latency.Max} {
		figures = append(figures, report.Span(time.Duration(ms*float64(time.Millisecond))))
	}
	const row = `[data-object="public.t"]`
	for _, within := range []string{"#summary", row} {
		latency, offset := within+` [data-reveal=latency]`, within+` [data-reveal=offset]`
		equal(t, []bool{b.shows(latency + " [data-min]"), b.shows(offset + " [data-position]")}, []bool{false, false})
		b.hover(latency + " button")
		equal(t, []string{b.see(latency + " [data-min]"), b.see(latency + " [data-mean]"), b.see(latency + " [data-max]")}, figures)
		contains(t, b.see(offset+" button"), job.Offset.Time.Format(time.TimeOnly))
		b.press(offset + " button")
		equal(t, b.see(offset+" [data-position]"), job.Offset.Position)
	}

	b.press(`#heading p a`)
	r.ch.Exec(t, "DELETE FROM t WHERE id = 50")
	b.press(row + ` [data-confirm=resync]`)
	contains(t, b.see("#confirm[open]"), "Resync public.t?", "1 table")
	b.press(`#confirm [data-action=resync]`)
	// These come without a reload of the page.
	contains(t, b.see(`[data-type=truncate_and_load]:has([data-status=completed])`), "98")
	r.mirrors("t")
	b.press("#verify")
	b.press(`#confirm .primary[data-action=verify]`)
	contains(t, b.see(row+` [data-verified]:has(.good)`), "Equal")

	b.do(chromedp.EmulateViewport(375, 700))
	equal(t, evaluate[int](b, "document.documentElement.scrollWidth"), 375)

	name := r.status().Name
	contains(t, r.get("http://"+address+"/metrics"),
		fmt.Sprintf(`rowtide_loaded_rows_total{pipeline=%q,table="public.t"} 240`, name),
		fmt.Sprintf(`rowtide_row_latency_seconds_count{pipeline=%q} 42`, name))
	r.get("http://" + address + "/api/v1/pipelines/" + name)
	r.get("http://" + address + "/pipelines/" + name)
	equal(t, slices.ContainsFunc(r.jobs(), func(j report.Job) bool { return j.Type == "truncate_and_load" && len(j.Objects) == 1 }), true)

	r.stop(syscall.SIGTERM)
	b.see("#offline:not(:empty)")
}
