package proxy

import "math"

// Hashing is by rendezvous: each member draws a score from the key and its own
// address, and the highest wins. So a member that comes or goes moves only its own
// keys, and neither the order of the list nor the process makes a difference.
// Changing these functions would move every key at an upgrade.

// hashOf is FNV-1a, mixed. It is never zero.
func hashOf[T string | []byte](text T) uint64 {
	h := uint64(14695981039346656037)
	for i := range len(text) {
		h = (h ^ uint64(text[i])) * 1099511628211
	}
	return mix(h) | 1
}

// mix is the finalizer of SplitMix64: every bit of h affects every bit of the result.
func mix(h uint64) uint64 {
	h = (h ^ h>>30) * 0xbf58476d1ce4e5b9
	h = (h ^ h>>27) * 0x94d049bb133111eb
	return h ^ h>>31
}

// findKey reports whether s has a key. That of a header is set by the caller.
func (s *search) findKey(client *Client) bool {
	if ip := client.Source.Addr(); s.key == 0 && s.pool.HashHeader == "" && ip.IsValid() {
		bytes := ip.As16()
		s.key = hashOf(bytes[:])
	}
	return s.key != 0
}

func (s *search) byHash() int {
	members := s.roster.members
	weighted := s.roster.places > int64(len(members))
	best, highest := -1, math.Inf(-1)
	for i := range members {
		score := (float64(mix(s.key^members[i].seed)>>12) + 0.5) / (1 << 52) // between 0 and 1
		if weighted {
			score = math.Log(score) / float64(members[i].weight)
		}
		if score > highest && s.allows(i) {
			best, highest = i, score
		}
	}
	return best
}
