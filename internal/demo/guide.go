package main

import (
	"fmt"
	"regexp"
	"strings"

	"github.com/rowtide/rowtide/internal/testbed"
)

const guideText = `
A shop in PostgreSQL takes, ships and cancels orders, and this copies it into ClickHouse:

  %s

In another terminal, ask both sides the same question:

  %s

  %s

Change a row yourself, and look for it:

  %s

  %s

See how the pipeline is doing:

  %s

  %s

Ctrl-C stops everything and removes the data.

`

// guide says what to try while the binary runs with the flags.
func guide(binary string, flags []string, shop *testbed.PGDatabase, replica *testbed.CHDatabase) string {
	rowtide := func(command string) string { return shell(append([]string{binary, command}, flags...)...) }
	psql := func(sql string) string { return shell(shop.Server.Program("psql"), shop.URL, "-c", sql) }
	curl := func(sql string) string {
		return shell("curl", "-sS", strings.TrimSuffix(replica.HTTPURL, replica.Name), "-d", sql+" FORMAT PrettyCompact")
	}
	return fmt.Sprintf(guideText,
		rowtide("run"),
		psql("SELECT status::text, count(*), sum(total) FROM orders GROUP BY 1 ORDER BY 1"),
		curl("SELECT status, count(*), sum(total) FROM shop.orders FINAL GROUP BY 1 ORDER BY 1"),
		psql("UPDATE products SET price = price + 1 WHERE id = 1"),
		curl("SELECT id, name, price, _cdc_op, _cdc_modified_at FROM shop.products FINAL ORDER BY id"),
		rowtide("status"),
		rowtide("jobs"),
	)
}

var plainWord = regexp.MustCompile(`^[\w@:./-]+$`)

// shell writes a command so that it can be pasted.
func shell(args ...string) string {
	words := make([]string, len(args))
	for i, arg := range args {
		if words[i] = arg; !plainWord.MatchString(arg) {
			words[i] = "'" + strings.ReplaceAll(arg, "'", `'\''`) + "'"
		}
	}
	return strings.Join(words, " ")
}
