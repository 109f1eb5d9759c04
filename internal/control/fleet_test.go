package control

import (
	"os"
	"testing"

	"github.com/rowtide/rowtide/internal/store"
)

func TestAFleetFollowsAStateThatIsMadeAgain(t *testing.T) {
	dir := t.TempDir()
	fleet := NewFleet(Member{State: dir})
	defer fleet.Close()
	for _, name := range []string{"old", "new"} {
		s, err := store.Create(t.Context(), dir)
		if err != nil {
			t.Fatal(err)
		}
		claim, _, err := s.Claim(t.Context(), name, 1)
		if err != nil {
			t.Fatal(err)
		}
		claim.Close()
		s.Close()
		if found, err := fleet.Pipelines(t.Context()); err != nil || len(found) != 1 || found[0].Name != name {
			t.Fatalf("found %v, %v; want %s", found, err, name)
		}
		if err := os.RemoveAll(dir); err != nil {
			t.Fatal(err)
		}
	}
}
