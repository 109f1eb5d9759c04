// Package version describes this binary. Go stamps it from Git, so every way of building a clone gives the same answer.
package version

import (
	"cmp"
	"fmt"
	"runtime"
	"runtime/debug"
)

// Build is the document of `rowtide version`.
type Build struct {
	// Version is the commit's tag, or else Go's pseudo-version of it. It ends in +dirty if the clone had changes.
	Version string `json:"version"`
	// Commit is nil in a binary that was built without Git's information.
	Commit   *string `json:"commit"`
	Go       string  `json:"go"`
	Platform string  `json:"platform"`
}

// Current describes the running binary.
func Current() Build {
	b := Build{Version: "(devel)", Go: runtime.Version(), Platform: runtime.GOOS + "/" + runtime.GOARCH}
	if info, ok := debug.ReadBuildInfo(); ok {
		b.Version = cmp.Or(info.Main.Version, b.Version)
		for _, s := range info.Settings {
			if s.Key == "vcs.revision" {
				b.Commit = &s.Value
			}
		}
	}
	return b
}

// Revision is the commit, or "unknown".
func (b Build) Revision() string {
	if b.Commit == nil {
		return "unknown"
	}
	return *b.Commit
}

func (b Build) String() string {
	return fmt.Sprintf("%s (commit %.12s, %s, %s)", b.Version, b.Revision(), b.Go, b.Platform)
}

// Text is the line that --version prints too.
func (b Build) Text() string { return "rowtide version " + b.String() + "\n" }
