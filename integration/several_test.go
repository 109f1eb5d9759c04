package integration

import (
	"path/filepath"
	"syscall"
	"testing"

	"github.com/rowtide/rowtide/internal/testbed"
)

func TestOnePipelineFailsAndTheOtherGoesOn(t *testing.T) {
	sound := newPair(t, "mysql", "clickhouse")
	frail := pairRig{postgres: true, ch: testbed.ClickHouse(t)}
	frail.db = origins["postgres"](t, false)
	frail.pipeline = newPipeline(t, frail.db.url, frail.ch.URL)
	for _, r := range []pairRig{sound, frail} {
		r.fill("t", 50)
	}
	other := filepath.Join(frail.dir, "rowtide.yaml")
	both := []string{"run", "-c", "rowtide.yaml", "-c", other}
	sound.exits(misused, "run", "-c", other, "-c", other).says("are both the pipeline", "another `name`")
	sound.exits(misused, append(both, "--sink", "discard")...).says("each names its own")
	sound.exits(misused, append(both, "--memory", "64MiB")...).says("too little memory for 2 pipelines", "at least 80 MiB")

	sound.start(append(both[1:], "--memory", "96MiB")...)
	frail.process = sound.process
	sound.catchUp()
	frail.catchUp()
	frail.exec("DROP PUBLICATION rowtide_" + frail.status().Name)
	frail.await("the failure", func() bool { return frail.status().State == "failed" })
	for _, r := range []pairRig{sound, frail} {
		r.exec("UPDATE t SET n = 0 WHERE id < 10")
	}
	sound.catchUp()
	sound.mirrors("t")

	frail.do("resync")
	frail.catchUp()
	frail.mirrors("t")
	contains(t, sound.process.log(), "the pipeline has stopped", "pipeline="+frail.status().Name)
	sound.stop(syscall.SIGTERM)
}
