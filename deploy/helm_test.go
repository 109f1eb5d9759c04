//go:build deploy

package deploy

import (
	"fmt"
	"net/url"
	"os/exec"
	"strconv"
	"strings"
	"testing"

	"github.com/rowtide/rowtide/internal/testbed"
)

const (
	chart   = "helm/rowtide"
	example = "helm/example.yaml"
	token   = "0123456789abcdef"
)

func TestChartLints(t *testing.T) {
	output(t, exec.Command(testbed.Helm(t), "lint", "--strict", chart, "--values", example, "--set=scrape.enabled=true"))
}

func TestChartRefuses(t *testing.T) {
	const urls = `source: postgres://db/a\nsink: stdout\n`
	pipeline := func(text string) string { return "pipelines: {a: {" + text + "}}" }
	config := func(text string) string { return pipeline(`config: "` + text + `"`) }
	with := func(text string) string { return pipeline(`config: "` + urls + `", ` + text) }
	for values, want := range map[string]string{
		`image: ""`:                    "image is required",
		`console: {token: {name: ""}}`: "console.token.name is required",
		`console: {token: hunter2}`:    "token",
		`pipelines: null`:              "pipelines is empty",
		`pipelines: {My_Shop: {}}`:     "My_Shop",
		`replicas: 3`:                  "replicas",

		pipeline(""):                    "pipelines.a.config needs a source and a sink",
		pipeline("config: {source: x}"): "string",
		config("tables: ["):             "pipelines.a.config is not valid YAML",

		config(`source: postgres://u:hunter2@db/a\nsink: stdout`):           "a password in source",
		config(`source: postgres://db/a\nsink: kafka://k?password=hunter2`): "a password in sink",
		config(urls + "state: postgres://u:hunter2${X}@db/s"):               "a password in state",

		config(urls + "slot: ${SLOT}"): "uses ${SLOT}, which is in neither",
		config(urls + "state: /data"):  "not a postgres:// URL",
		config(urls + "name: shop"):    `both named "shop"`,
		config(urls + "name: no"):      "its name in quotes",

		with("standby: true"):                 "a folder allows one process",
		with("memory: 32Mi"):                  "at least 64Mi",
		with("memory: 1G"):                    "memory",
		with("memroy: 1Gi"):                   "memroy",
		with("env: {ROWTIDE_STATE: /tmp}"):    "sets ROWTIDE_STATE",
		with("env: {SINK_PASSWORD: hunter2}"): "in both env and secrets",
		with("secrets: {X: {name: s}}"):       "key",

		strings.Replace(with(""), "{a:", "{"+strings.Repeat("a", 60)+":", 1): "at most 63 characters",
	} {
		cmd := exec.Command(testbed.Helm(t), "template", "cdc", chart, "--values", example, "--values=-")
		cmd.Stdin = strings.NewReader(values)
		out, err := cmd.CombinedOutput()
		if err == nil || !strings.Contains(string(out), want) || strings.Contains(string(out), "hunter2") {
			t.Errorf("%s: want an error with %q and no password, got %v:\n%.600s", values, want, err, out)
		}
	}
}

func TestChartInstalls(t *testing.T) {
	c := newCluster(t)
	const rollout, checksum = "{.spec.replicas} {.spec.strategy.type}", "{.spec.template.metadata.annotations}"
	values := read(t, example)
	secret := func(source, sink, state string) {
		c.kubectl(t, "", "delete", "secret", "rowtide", "--ignore-not-found")
		c.kubectl(t, "", "create", "secret", "generic", "rowtide", "--from-literal=token="+token,
			"--from-literal=source="+source, "--from-literal=sink="+sink, "--from-literal=state="+state)
	}

	t.Run("objects", func(t *testing.T) {
		c.install(t, values)
		c.has(t, "deployment/cdc-shop", rollout, "2 RollingUpdate")
		c.has(t, "deployment/cdc-shop", "{..topologyKey} {..requests.memory} {..limits.memory}", "kubernetes.io/hostname 1Gi 1536Mi")
		c.has(t, "deployment/cdc-billing", rollout+" {..claimName}", "1 Recreate cdc-billing")
		c.has(t, "pdb,pvc", "{.items[*].metadata.name}", "cdc-shop cdc-billing")
		for _, name := range []string{"cdc-shop", "cdc-billing"} {
			c.has(t, "service/"+name, "{.spec.selector}", c.field(t, "deployment/"+name, "{.spec.template.metadata.labels}"))
		}

		shop, billing := c.field(t, "deployment/cdc-shop", checksum), c.field(t, "deployment/cdc-billing", checksum)
		c.install(t, strings.Replace(values, "tmp_", "old_", 1))
		c.has(t, "deployment/cdc-shop", checksum, shop)
		if c.field(t, "deployment/cdc-billing", checksum) == billing {
			t.Error("a changed config does not roll its pods")
		}

		c.install(t, strings.Replace(values, "tables: [", "state: postgres://db/state\n      tables: [", 1), "--set=pipelines.shop.standby=false")
		c.has(t, "deployment/cdc-billing", rollout+"{..claimName}", "2 RollingUpdate")
		c.has(t, "deployment/cdc-shop", rollout, "1 RollingUpdate")
		c.has(t, "pdb,pvc", "{.items[*].metadata.name}", "cdc-billing cdc-billing")
		c.install(t, values)
		c.has(t, "deployment/cdc-billing", rollout, "1 Recreate")
	})

	t.Run("text stays text", func(t *testing.T) {
		const text = "{{ fail 1 }} <no value> $(HOME) $$ \"é\" \\n # x: y\n---\n"
		config := "source: postgres://db/a\nsink: stdout\nname: \"no\"\ntopic: " + strconv.Quote(text+"$${A}") + "\n\n"
		secret("", "", "")
		c.install(t, values+fmt.Sprintf(`
  "123":
    config: %q
    env: {"NO": %[2]q}
    podAnnotations: {note: %[2]q}
    cpu: 2
    maintenance: false
    secretFiles: [ca.example]
    nodeSelector: {fast: "true"}
    tolerations: [{key: cdc, operator: Exists}]
    storage: {className: "1"}
`, config, text), "--set=imagePullSecrets={pull},defaults.maintenance=true,podSecurityContext.runAsUser=null")
		c.has(t, "deployment/cdc-123", "{..annotations.note}{..runAsUser}", text)
		c.has(t, "deployment/cdc-123", "{..nodeSelector.fast} {..tolerations[0].key} {..secretName} {..imagePullSecrets[0].name} {..args[0]}", "true cdc ca.example pull run")
		env := c.pod(t, "cdc-123", t.TempDir()).env
		if got := read(t, env["ROWTIDE_CONFIG"]); got != config || env["NO"] != text || env["ROWTIDE_NAME"] != "no" {
			t.Errorf("the file is %q, and the environment %q", got, env)
		}
	})

	// connect points the example at real servers, with a password that a URL cannot hold as it is.
	connect := func(t *testing.T, s shop, database, state string) string {
		const password = "p@ss/$(w):rd"
		role, _ := s.source.Role(t, "SUPERUSER")
		s.source.Exec(t, "ALTER ROLE "+role+" PASSWORD '"+password+"'")
		source, err := url.Parse(s.source.URL)
		must(t, err)
		sink, err := url.Parse(s.sink.URL)
		must(t, err)
		sinkPassword, _ := sink.User.Password()
		secret(password, sinkPassword, state)
		return strings.NewReplacer("//cdc:", "//"+role+":", "@db/"+database, "@"+source.Host+source.Path,
			"@clickhouse:9000/"+database, "@"+sink.Host+sink.Path).Replace(values)
	}

	t.Run("on a volume", func(t *testing.T) {
		s, root := newShop(t), t.TempDir()
		values := connect(t, s, "billing", "")
		c.install(t, values)
		p := c.pod(t, "cdc-billing", root).ready(t)
		s.copiedBy(t, p)
		output(t, p.command("verify"))
		contains(t, p.env["ROWTIDE_STATE"], root)

		// The server lacks the operator's resources, so this is only rendered.
		const target = "cdc-billing.cdc.svc.cluster.local:8484"
		rendered, err := c.Helm(values, "template", "--namespace=cdc", "cdc", chart, "--values=-", "--set=scrape.enabled=true")
		must(t, err)
		contains(t, rendered, `targets: ["`+target+`"]`)
		metrics, err := p.get(target, "/metrics", token)
		must(t, err)
		contains(t, metrics, `rowtide_pipeline_served{pipeline="billing"} 1`)
		_, err = p.get(target, "/metrics", "")
		contains(t, fmt.Sprint(err), "401")
		p.stop(t)

		c.install(t, values, "--set=pipelines.billing.maintenance=true")
		p = c.pod(t, "cdc-billing", root).ready(t)
		contains(t, output(t, p.command("status")), "public.orders")
		output(t, p.command("drop", "--yes"))
		p.stop(t)
	})

	t.Run("with a standby", func(t *testing.T) {
		state := testbed.Postgres(t)
		s := newShop(t)
		c.install(t, connect(t, s, "shop", state.URL))
		first := c.pod(t, "cdc-shop", t.TempDir()).ready(t)
		s.copiedBy(t, first)
		second := c.pod(t, "cdc-shop", t.TempDir()).ready(t)
		first.stop(t)
		s.copiedBy(t, second)
		contains(t, output(t, second.command("status")), "public.orders")
		second.stop(t)
	})
}
