package integration

import (
	"encoding/pem"
	"io"
	"log"
	"net/http/httptest"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/rowtide/rowtide/internal/testbed"
)

// strangerServer shakes hands with a certificate that is its own authority, and is not for the name in addr.
func strangerServer(t *testing.T) (addr, caFile string) {
	s := httptest.NewUnstartedServer(nil)
	s.Config.ErrorLog = log.New(io.Discard, "", 0)
	s.StartTLS()
	t.Cleanup(s.Close)
	caFile = filepath.Join(t.TempDir(), "ca.pem")
	must(t, os.WriteFile(caFile, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: s.Certificate().Raw}), 0o600))
	return strings.Replace(s.Listener.Addr().String(), "127.0.0.1", "localhost", 1), caFile
}

func TestSinksOverTLS(t *testing.T) {
	t.Parallel()
	for _, scheme := range []string{"clickhouse", "https", "kafka"} {
		t.Run(scheme, func(t *testing.T) {
			t.Parallel()
			r := pairRig{postgres: true}
			r.db = origins["postgres"](t, false)
			var (
				sink             *url.URL
				addr, ca, secure string
			)
			if scheme == "kafka" {
				r.kafka = testbed.LocalKafka(t)
				sink, addr, ca = &url.URL{Path: "/" + r.kafka.Prefix}, r.kafka.Server.TLSAddr, r.kafka.Server.CAFile
			} else {
				r.ch, secure = testbed.ClickHouse(t), "secure&"
				var err error
				sink, err = url.Parse(map[string]string{"clickhouse": r.ch.URL, "https": r.ch.HTTPURL}[scheme])
				must(t, err)
				addr, ca = testbed.TLSProxy(t, sink.Host)
			}
			connect := func(addr, ca string) {
				sink.Scheme, sink.Host, sink.RawQuery = scheme, addr, secure+"ca_file="+url.QueryEscape(ca)
				r.pipeline = newPipeline(t, r.db.url, sink.String())
			}
			misnamed, otherCA := strangerServer(t)
			connect(addr, otherCA)
			r.fill("t", 3)
			r.exits(failed, "sync").says("unknown authority", "ca_file")
			connect(misnamed, otherCA)
			r.exits(failed, "sync").says("certificate is valid for", "not localhost")
			connect(addr, ca)
			r.do("sync")
			r.mirrors("t")
		})
	}
}
