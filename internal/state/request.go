package state

import "time"

// Request is an order from the user, kept until a running pipeline carries it out.
type Request struct {
	ID     string    `json:"id"`
	MadeAt time.Time `json:"made_at"`
	Action Action    `json:"action"`
	// Objects limits a Resync. Empty means the whole pipeline.
	Objects []string `json:"objects,omitempty"`
	// Jobs names what to Cancel, so that a request which is picked up late spares later jobs.
	Jobs []int64 `json:"jobs,omitempty"`
}

// Action is what a request asks for.
type Action string

// The actions.
const (
	Resync   Action = "resync"
	Pause    Action = "pause"
	Resume   Action = "resume"   // and reload everything
	Continue Action = "continue" // resume from the checkpoint
	Cancel   Action = "cancel"
)
