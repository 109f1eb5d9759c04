// Package pages renders the console for people.
package pages

import (
	"net/http"

	"github.com/rowtide/rowtide/internal/control"
)

// Register adds the pages and their assets to mux.
func Register(mux *http.ServeMux, _ *control.Fleet) {
	mux.Handle("GET /", http.NotFoundHandler())
}
