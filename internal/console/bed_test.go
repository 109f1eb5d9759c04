package console

import (
	"context"
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/rowtide/rowtide/internal/control"
	"github.com/rowtide/rowtide/internal/state"
	"github.com/rowtide/rowtide/internal/store"
	"github.com/rowtide/rowtide/lsn"
)

const (
	shop    = "/api/v1/pipelines/shop"
	anyPort = "127.0.0.1:0"
	token   = "0123456789abcdef"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func same(t *testing.T, want, got any) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
}

// bed is a console with no port, and a running pipeline with a finished job and two open ones.
type bed struct {
	*testing.T
	store   *store.Store
	claim   *store.Claim
	state   *state.State
	fleet   *control.Fleet
	handler http.Handler
}

func newBed(t *testing.T, settings Settings) *bed {
	dir := t.TempDir()
	b := &bed{T: t, fleet: control.NewFleet(control.Member{State: dir, Name: "shop"})}
	var err error
	b.store, err = store.Create(t.Context(), dir)
	must(t, err)
	b.claim, b.state, err = b.store.Claim(t.Context(), "shop", 1000)
	must(t, err)
	t.Cleanup(func() { b.fleet.Close(); b.claim.Close(); b.store.Close() })
	b.save(func(st *state.State) {
		at := lsn.Offset{Position: lsn.Position{Epoch: 1, Value: 0x10, Text: "0/10"}, Time: time.Date(2024, 9, 29, 20, 0, 0, 0, time.UTC)}
		st.Source, st.Sink, st.Schedule = "postgres://cdc@127.0.0.1/shop", "clickhouse://127.0.0.1/shop", "15m"
		st.Checkpoint, st.LastEvent, st.Offset, st.LastJob = at, at, at, 3
		st.Objects = []*state.Object{{Name: "public.orders"}, {Name: "public.users"}}
		st.Jobs = []*state.Job{
			{ID: 1, Type: state.Historical, Outcome: state.Outcome{Status: state.Completed}},
			{ID: 2, Type: state.Incremental, Outcome: state.Outcome{Status: state.Running}},
			{ID: 3, Type: state.TruncateAndLoad, Outcome: state.Outcome{Status: state.Waiting}},
		}
	})
	settings.Listen = anyPort
	server, err := settings.server()
	must(t, err)
	b.handler = server.handler(b.fleet, b.fleet.Replicating)
	return b
}

func (b *bed) save(change func(*state.State)) {
	change(b.state)
	must(b.T, b.claim.Save(context.Background(), b.state))
}

// send takes a request such as "POST /path body", and headers such as "Host: name".
func (b *bed) send(request string, headers ...string) *httptest.ResponseRecorder {
	method, rest, _ := strings.Cut(request, " ")
	path, body, _ := strings.Cut(rest, " ")
	r := httptest.NewRequest(method, "http://localhost"+path, strings.NewReader(body))
	for _, header := range headers {
		if name, value, _ := strings.Cut(header, ": "); name == "Host" {
			r.Host = value
		} else {
			r.Header.Set(name, value)
		}
	}
	w := httptest.NewRecorder()
	b.handler.ServeHTTP(w, r)
	return w
}

// expect checks a reply's status, and that its message or error has some words.
func (b *bed) expect(status int, words, request string, headers ...string) {
	b.Helper()
	w := b.send(request, headers...)
	var doc struct{ Message, Error string }
	if words != "" {
		must(b.T, json.Unmarshal(w.Body.Bytes(), &doc))
	}
	if status >= 400 {
		doc.Message = doc.Error
	}
	if w.Code != status || !strings.Contains(doc.Message, words) || strings.Contains(w.Body.String(), "hunter2") {
		b.Errorf("%.100s %q: got %d %.300s, want %d with %q", request, headers, w.Code, w.Body, status, words)
	}
}

// asked checks all the requests that are saved.
func (b *bed) asked(want ...state.Request) {
	b.Helper()
	got, err := b.store.Requests(b.Context(), "shop")
	must(b.T, err)
	for i := range got {
		got[i].ID, got[i].MadeAt = "", time.Time{}
	}
	same(b.T, want, got)
}
