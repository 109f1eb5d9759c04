// Package sqltext puts users' text into ClickHouse statements so that it stays text.
package sqltext

import (
	"fmt"
	"strings"
)

// Name quotes an identifier. Punctuation is written as \xHH even where the server would take it bare, because the
// driver cuts up an INSERT with patterns that ignore quoting.
func Name(name string) string {
	var b strings.Builder
	b.WriteByte('`')
	for i := range len(name) {
		if c := name[i]; c < ' ' || strings.IndexByte("`\\'\"(){}=,;?$@#\x7f", c) >= 0 {
			fmt.Fprintf(&b, `\x%02X`, c)
		} else {
			b.WriteByte(c)
		}
	}
	b.WriteByte('`')
	return b.String()
}

// Names quotes identifiers and joins them with commas.
func Names(names []string) string {
	quoted := make([]string, len(names))
	for i, name := range names {
		quoted[i] = Name(name)
	}
	return strings.Join(quoted, ", ")
}

var stringEscaper = strings.NewReplacer(`\`, `\\`, `'`, `\'`, "\n", `\n`, "\x00", `\0`)

// String quotes a string literal.
func String(s string) string { return "'" + stringEscaper.Replace(s) + "'" }
