package jsonl

import (
	"path/filepath"
	"testing"
)

func FuzzURL(f *testing.F) {
	f.Add("file:a?b/../c?max_size=1.5GiB&schemas=true")
	f.Add("stdout?schemas=false")
	f.Add("file:a?b/")
	f.Fuzz(func(t *testing.T, raw string) {
		want, err := parseURL(raw)
		if err != nil || want.dir == "" {
			return
		}
		if !filepath.IsAbs(want.dir) {
			want.dir = filepath.Join("/base", want.dir)
		}
		if got, err := parseURL(Anchor(raw, "/base")); err != nil || got != want || got.maxSize <= 0 {
			t.Fatalf("anchored, it is %+v, %v; want %+v", got, err, want)
		}
	})
}
