package records

import "encoding/binary"

// Partition returns the one of n partitions in which Java's producer puts a key.
func Partition(key []byte, n int) int {
	if n == 1 {
		return 0
	}
	return int(murmur2(key) & 0x7fffffff % uint32(n))
}

func murmur2(data []byte) uint32 {
	const seed, m = 0x9747b28c, 0x5bd1e995
	h := seed ^ uint32(len(data))
	for ; len(data) >= 4; data = data[4:] {
		k := binary.LittleEndian.Uint32(data) * m
		h = h*m ^ (k^k>>24)*m
	}
	if len(data) > 0 {
		for i, c := range data {
			h ^= uint32(c) << (8 * i)
		}
		h *= m
	}
	h = (h ^ h>>13) * m
	return h ^ h>>15
}
