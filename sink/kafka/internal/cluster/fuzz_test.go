package cluster

import (
	"net"
	"net/url"
	"strings"
	"testing"
)

func FuzzParseURL(f *testing.F) {
	f.Add("p@ss/word", "a:9092,[::1]/shop?sasl=plain&tls=verify-ca&ca_file=x&compression=zstd&schemas")
	f.Fuzz(func(t *testing.T, password, rest string) {
		const secret = "Zq7secret"
		if _, err := ParseURL("kafka://u:" + password + secret + "@" + rest); err != nil && !strings.Contains(rest, secret) && strings.Contains(err.Error(), secret) {
			t.Fatalf("%v holds the password", err)
		}
		e, err := ParseURL("kafka://" + url.UserPassword("u", password).String() + "@" + rest)
		if err != nil {
			return
		}
		if e.Prefix == "" || len(e.seeds) == 0 || e.password != password && !strings.Contains(rest, "@") {
			t.Fatalf("got %+v", e)
		}
		for _, seed := range e.seeds {
			if _, _, err := net.SplitHostPort(seed); err != nil {
				t.Fatal(err)
			}
		}
	})
}
