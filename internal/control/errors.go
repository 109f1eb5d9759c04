package control

import (
	"fmt"

	"github.com/rowtide/rowtide/internal/store"
)

// Mistake is an error in what was asked, such as the name of a table that the pipeline lacks.
type Mistake struct{ error }

func (e Mistake) Unwrap() error { return e.error }

// Mistakef words a Mistake.
func Mistakef(format string, args ...any) error { return Mistake{fmt.Errorf(format, args...)} }

// Refusal is a sound request that the pipeline, as it stands, cannot carry out.
type Refusal string

func (e Refusal) Error() string { return string(e) }

// missing is store.ErrNotFound in words of its own.
type missing string

func (e missing) Error() string { return string(e) }
func (e missing) Unwrap() error { return store.ErrNotFound }

func missingf(format string, args ...any) error { return missing(fmt.Sprintf(format, args...)) }
