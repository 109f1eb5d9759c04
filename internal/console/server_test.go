package console

import (
	"crypto/x509"
	"encoding/pem"
	"errors"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/rowtide/rowtide/internal/control"
)

func file(t *testing.T, text string) string {
	path := filepath.Join(t.TempDir(), "file")
	must(t, os.WriteFile(path, []byte(text), 0o600))
	return path
}

func TestWrongSettings(t *testing.T) {
	for _, c := range []struct {
		Settings
		words string
	}{
		{Settings{Listen: ":0"}, "needs a token"},
		{Settings{Listen: "0.0.0.0:0"}, "needs a token"},
		{Settings{Listen: "[::]:0", Token: token[1:]}, "at least 16"},
		{Settings{Listen: "127.0.0.1:"}, "HOST:PORT"},
		{Settings{Listen: "127.0.0.1:65536"}, "HOST:PORT"},
		{Settings{Listen: "http://u:hunter2@localhost:1"}, "HOST:PORT"},
		{Settings{Listen: anyPort, TokenFile: "hunter2"}, "cannot read --token-file"},
		{Settings{Listen: anyPort, TokenFile: file(t, "\n")}, "not empty"},
		{Settings{Listen: anyPort, Token: "hunter2\nhunter2"}, "one line"},
		{Settings{Listen: anyPort, Hosts: []string{"*"}}, "--allow-host"},
		{Settings{Listen: anyPort, Hosts: []string{"cdc.example:443"}}, "--allow-host"},
		{Settings{Listen: anyPort, KeyFile: "key.pem"}, "give both"},
		{Settings{Listen: anyPort, CertFile: file(t, ""), KeyFile: "hunter2"}, "cannot read --tls-cert"},
	} {
		_, err := c.server()
		if _, ok := errors.AsType[control.Mistake](err); !ok || !strings.Contains(err.Error(), c.words) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%+v gives %v", c.Settings, err)
		}
	}
}

func TestATokenInClearIsWarnedOf(t *testing.T) {
	for listen, warned := range map[string]bool{":1": true, "127.0.0.1:1": false, "[::1]:1": false} {
		server, err := Settings{Listen: listen, Token: token}.server()
		must(t, err)
		var log strings.Builder
		server.announce(slog.New(slog.NewTextHandler(&log, nil)))
		same(t, warned, strings.Contains(log.String(), "--tls-cert"))
	}
}

func (b *bed) start(settings Settings) (server *Server, stop func()) {
	settings.Listen = anyPort
	server, err := Listen(settings)
	must(b.T, err)
	return server, server.Start(b.fleet, b.fleet.Readable, slog.New(slog.DiscardHandler))
}

func TestTLS(t *testing.T) {
	// This server only lends its certificate, and a client that trusts it.
	lender := httptest.NewTLSServer(nil)
	defer lender.Close()
	key, err := x509.MarshalPKCS8PrivateKey(lender.TLS.Certificates[0].PrivateKey)
	must(t, err)
	encoded := func(kind string, der []byte) string {
		return file(t, string(pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der})))
	}
	settings := Settings{CertFile: encoded("CERTIFICATE", lender.Certificate().Raw), KeyFile: encoded("PRIVATE KEY", key)}
	server, stop := newBed(t, Settings{}).start(settings)
	defer stop()
	for range 2 {
		response, err := lender.Client().Get(server.URL() + shop)
		must(t, err)
		response.Body.Close()
		same(t, true, response.StatusCode == 200 && response.TLS != nil)
		// A renewal that is half done breaks nothing.
		must(t, os.WriteFile(settings.KeyFile, nil, 0o600))
		lender.Client().CloseIdleConnections()
	}
}

func TestClientsAreBoundedAndCannotHoldUpTheStop(t *testing.T) {
	server, stop := newBed(t, Settings{}).start(Settings{})
	stalled, err := net.Dial("tcp", server.address.String())
	must(t, err)
	defer stalled.Close()
	_, err = io.WriteString(stalled, "POST "+shop+"/pause HTTP/1.1\r\nHost: localhost\r\nContent-Length: 2\r\n\r\n{")
	must(t, err)

	response, err := http.Get(server.URL() + "/healthz?" + strings.Repeat("x", maxHeader+8<<10))
	must(t, err)
	response.Body.Close()
	same(t, http.StatusRequestHeaderFieldsTooLarge, response.StatusCode)

	stop()
	// Left to the read time-out, it would have been told that its body is unreadable.
	told, _ := io.ReadAll(stalled)
	same(t, "", string(told))
}
