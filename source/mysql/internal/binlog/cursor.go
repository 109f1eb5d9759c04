package binlog

import "math/bits"

// cursor reads the fields of an event. Past the end it gives zeros, and sets bad.
type cursor struct {
	rest []byte
	bad  bool
}

func (c *cursor) take(n uint64) []byte {
	if n > uint64(len(c.rest)) {
		c.rest, c.bad = nil, true
		return nil
	}
	taken := c.rest[:n]
	c.rest = c.rest[n:]
	return taken
}

// uint reads a little-endian number of size bytes.
func (c *cursor) uint(size uint64) (n uint64) {
	for i, b := range c.take(size) {
		n |= uint64(b) << (8 * i)
	}
	return n
}

// packed reads a number in the protocol's own variable length.
func (c *cursor) packed() uint64 {
	switch first := c.uint(1); first {
	case 0xfc:
		return c.uint(2)
	case 0xfd:
		return c.uint(3)
	case 0xfe:
		return c.uint(8)
	default:
		return first
	}
}

// counted reads a packed length and that many bytes.
func (c *cursor) counted() []byte { return c.take(c.packed()) }

// varint reads a number of MySQL's newer events, whose low one-bits count the bytes that follow.
func (c *cursor) varint() uint64 {
	first := c.uint(1)
	more := bits.TrailingZeros8(^byte(first))
	if more == 8 {
		return c.uint(8)
	}
	return (first | c.uint(uint64(more))<<8) >> (more + 1)
}

func bit(bitmap []byte, i int) bool { return bitmap[i>>3]&(1<<(i&7)) != 0 }
