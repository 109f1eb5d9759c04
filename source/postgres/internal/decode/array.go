package decode

import (
	"bytes"

	"github.com/rowtide/rowtide/change"
)

func (c *column) pushArray(v *change.Vector, s []byte) error {
	switch {
	case bytes.HasPrefix(s, []byte("{{")):
		return c.refuse("a nested array")
	case bytes.HasPrefix(s, []byte("[")):
		return c.refuse("an array whose lower bound is not 1")
	case len(s) < 2 || s[0] != '{' || s[len(s)-1] != '}':
		return c.refuse("a value that is not an array")
	}
	for s = s[1 : len(s)-1]; len(s) > 0; {
		element, rest, null, ok := c.cutElement(s)
		if ok && !null {
			v.Elems.Data, ok = c.parse(v.Elems.Data, element)
		}
		switch {
		case !ok:
			return c.misfit()
		case null:
			v.Elems.PushMissing(change.Null)
		default:
			v.Elems.Push()
		}
		s = rest
	}
	v.Push()
	return nil
}

// cutElement takes the first element, and the delimiter after it, off a list that is not empty.
func (c *column) cutElement(s []byte) (element, rest []byte, null, ok bool) {
	if s[0] != '"' {
		element, rest, _ = bytes.Cut(s, []byte{c.delimiter})
		return element, rest, string(element) == "NULL", true
	}
	c.element = c.element[:0]
	for i := 1; i < len(s); i++ {
		if s[i] == '"' {
			rest, ok = bytes.CutPrefix(s[i+1:], []byte{c.delimiter})
			return c.element, rest, false, ok || len(rest) == 0
		}
		if s[i] == '\\' && i+1 < len(s) {
			i++
		}
		c.element = append(c.element, s[i])
	}
	return nil, nil, false, false
}

func (c *column) formatArray(dst []byte, v *change.Vector, i int) []byte {
	dst = append(dst, '{')
	start, end := v.Span(i)
	for e := start; e < end; e++ {
		if e > start {
			dst = append(dst, c.delimiter)
		}
		if v.Elems.States[e] != change.Present {
			dst = append(dst, "NULL"...)
			continue
		}
		dst = append(dst, '"')
		for _, b := range c.format(nil, v.Elems, e) {
			if b == '"' || b == '\\' {
				dst = append(dst, '\\')
			}
			dst = append(dst, b)
		}
		dst = append(dst, '"')
	}
	return append(dst, '}')
}
