//go:build deploy

package deploy

import (
	"encoding/json"
	"os/exec"
	"path"
	"path/filepath"
	"strings"
	"testing"

	"github.com/rowtide/rowtide/internal/testbed"
)

func TestCompose(t *testing.T) {
	config := func(args ...string) string {
		return output(t, exec.Command(testbed.Compose(t), append([]string{"--file=../docker-compose.yml"}, args...)...))
	}
	if services := config("config", "--services"); strings.Contains(services, "rowtide") || strings.Contains(services, "seed") {
		t.Fatalf("without the profile there should be only servers:\n%s", services)
	}
	var project struct {
		Services map[string]struct {
			Command     []string
			Environment map[string]string
			Volumes     []struct{ Target string }
			Healthcheck struct{ Test []string }
		}
	}
	must(t, json.Unmarshal([]byte(config("--profile=rowtide", "config", "--format=json")), &project))
	service, seed := project.Services["rowtide"], project.Services["seed"].Command
	env := service.Environment

	postgres, clickhouse := project.Services["postgres"].Environment, project.Services["clickhouse"].Environment
	contains(t, env["ROWTIDE_SOURCE"], seed[1], "//postgres:"+postgres["POSTGRES_PASSWORD"]+"@postgres:")
	contains(t, env["ROWTIDE_SINK"], "//"+clickhouse["CLICKHOUSE_USER"]+":"+clickhouse["CLICKHOUSE_PASSWORD"]+"@clickhouse:")
	volume := path.Dir(env["ROWTIDE_STATE"])
	contains(t, service.Volumes[0].Target, volume)
	contains(t, read(t, "../Dockerfile"), "--chown=65532:65532 /empty "+volume+"\n", "USER 65532:65532\n")

	s := shop{testbed.Postgres(t), testbed.ClickHouse(t)}
	output(t, exec.Command(s.source.Server.Program(seed[0]), append([]string{s.source.URL}, seed[2:]...)...))
	s.source.Exec(t, "INSERT INTO orders (item) VALUES ('tea')")
	env["ROWTIDE_SOURCE"], env["ROWTIDE_SINK"] = s.source.URL, s.sink.URL
	env["ROWTIDE_STATE"] = filepath.Join(t.TempDir(), env["ROWTIDE_STATE"])
	p := launch{testbed.Binary(t), service.Command, env}.start(t)
	s.copiedBy(t, p)
	contains(t, output(t, p.command(service.Healthcheck.Test[2:]...)), "public.orders")
	_, err := p.get("rowtide:8484", "/api/v1/pipelines/shop", env["ROWTIDE_TOKEN"])
	must(t, err)
	p.stop(t)
}
