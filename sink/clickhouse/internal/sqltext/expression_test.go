package sqltext

import (
	"slices"
	"strings"
	"testing"
)

func isColumn(name string) bool { return slices.Contains([]string{"id", "day", "a b", `q"`}, name) }

func TestExpression(t *testing.T) {
	for _, test := range []struct{ text, sql, columns string }{
		{"toYYYYMM(day)", "(toYYYYMM ( `day` ))", "day"},
		{` toYYYYMM ( "day" ) `, "(toYYYYMM ( `day` ))", "day"},
		{"id%4,`a b`", "(`id` % 4 , `a b`)", "id,a b"},
		{`"q""" || 'it''s id'`, "(`q\\x22` || 'it''s id')", `q"`},
		{"toStartOfInterval(day, INTERVAL 7 DAY)", "(toStartOfInterval ( `day` , INTERVAL 7 DAY ))", "day"},
	} {
		sql, columns, err := Expression(test.text, isColumn)
		if sql != test.sql || strings.Join(columns, ",") != test.columns || err != nil {
			t.Errorf("%s = %s, %q, %v, want %s, %s", test.text, sql, columns, err, test.sql, test.columns)
		}
	}
}

func TestAnythingButOneExpressionIsRefused(t *testing.T) {
	for text, words := range map[string]string{
		" ":               "blank",
		"id; SELECT 1":    "single expression",
		"id -- comment":   "single expression",
		"id /* c */":      "single expression",
		`'a\'`:            "single expression",
		"'open":           "single expression",
		"(id":             "parentheses",
		"id) TTL (day":    "parentheses",
		"(SELECT (1))":    "subquery",
		"id SETTINGS x=1": `no column "SETTINGS"`,
		"`NULL`":          `no column "NULL"`,
	} {
		if _, _, err := Expression(text, isColumn); err == nil || !strings.Contains(err.Error(), words) {
			t.Errorf("%s gave %v, want %q", text, err, words)
		}
	}
}
