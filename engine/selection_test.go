package engine

import (
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/rowtide/rowtide/change"
	"github.com/rowtide/rowtide/internal/state"
	"github.com/rowtide/rowtide/source"
)

func equal[T any](t *testing.T, got, want T) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("-want +got:\n%s", diff)
	}
}

func tableOf(schema, name string) *change.Table {
	return &change.Table{Schema: schema, Name: name, Home: schema == "public", Key: []string{"id"}, Columns: []change.Column{
		{Name: "id", Type: change.Type{Kind: change.Text}}, {Name: "body", Type: change.Type{Kind: change.Text}},
	}}
}

func chosen(entries ...Tables) *survey {
	s := &survey{found: []source.Found{
		{Table: tableOf("public", "a")}, {Table: tableOf("public", "tmp_1")}, {Table: tableOf("sales", "a")},
		{Table: tableOf("sales", "keyless"), Unfit: &change.Problem{Table: "sales.keyless", Message: "it has no key"}},
	}}
	s.choose(Config{Tables: entries}, new(state.State))
	return s
}

func TestPatterns(t *testing.T) {
	for patterns, want := range map[string]string{
		"":                       "public.a public.tmp_1 sales.a",
		"a":                      "public.a",
		"*.a":                    "public.a sales.a",
		"!tmp_?":                 "public.a sales.a",
		"!public.* public.tmp_1": "public.tmp_1",
		"public.* !public.t*":    "public.a",
		"a !a sales.*":           "sales.a",
		"sales.keyless":          "sales.keyless: it has no key",
		"public.[a]":             `the source has no table "public.[a]"; did you mean public.a?`,
		"nothing.*":              "there is no table to replicate; check the source's database and the table patterns; a table needs a primary key",
	} {
		var entries []Tables
		for pattern := range strings.FieldsSeq(patterns) {
			pattern, exclude := strings.CutPrefix(pattern, "!")
			entries = append(entries, Tables{Pattern: pattern, Exclude: exclude})
		}
		s := chosen(entries...)
		got := s.Error()
		if got == "" {
			got = strings.Join(s.Tables, " ")
		}
		equal(t, got, want)
	}
}

// The text is saved, and any change to it reloads the table.
func TestSettingsHaveOneSpelling(t *testing.T) {
	const want = `{"rename":"b","sweep":true,"types":{"body":"String","id":"UUID"},"exclude_columns":["body"]}`
	s := chosen(
		Tables{Pattern: "public.a", Rename: "x", Mode: "append", ExcludeColumns: []string{"body"}, Types: map[string]string{"id": "UUID"}},
		Tables{Pattern: "a", Rename: "b", Mode: "merge", ExcludeColumns: []string{"body"}, Types: map[string]string{"body": "String"}},
	)
	equal(t, s.choices[0].Settings, want)
	equal(t, len(s.choices[0].table.Columns), 1)
}

func TestKeyCannotBeLeftOut(t *testing.T) {
	s := chosen(Tables{Pattern: "a", Columns: []string{"body"}})
	equal(t, s.Error(), `column "id" is in the key of public.a, and is left out; replicate it, since rows are told apart by it`)
	equal(t, len(s.fit()), 0)
}
