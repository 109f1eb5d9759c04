//go:build matrix

package integration

import (
	"regexp"
	"strings"
	"syscall"
	"testing"
)

func TestRowsMoveWhenTheShardsOrTheKeyChange(t *testing.T) {
	r := newShardedRig(t)
	r.fill("t", 40)
	// What `check` asks for must be enough for all that follows.
	r.grants = []string{"GRANT SELECT ON system.clusters"}
	r.weigh(1, 1)
	for _, grant := range regexp.MustCompile(`(GRANT .*) TO `).FindAllStringSubmatch(r.try("check").stdout, -1) {
		r.grants = append(r.grants, grant[1])
	}
	r.weigh(1, 1)
	r.do("check")
	r.start()
	r.catchUp()
	r.weigh(1, 2)
	r.await("the change to be noticed", func() bool { return strings.Contains(r.status().Health.Why, "have changed") })
	r.stop(syscall.SIGTERM)
	r.exec("UPDATE t SET body = 'new' WHERE id < 20")
	r.do("resync")
	r.do("sync")
	r.spreads(3, "t")

	r.exec("ALTER TABLE t DROP CONSTRAINT t_pkey, ADD PRIMARY KEY (n)")
	r.do("sync")
	r.exec("UPDATE t SET body = 'newer'")
	r.do("sync")
	r.spreads(3, "t")
}
