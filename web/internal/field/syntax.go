package field

import (
	"bytes"
	"encoding/binary"
	"iter"
	"math"

	"golang.org/x/net/http/httpguts"
)

var tokenBytes, hostBytes = func() (token, host [256]bool) {
	for c := range 128 {
		token[c] = httpguts.IsTokenRune(rune(c))
		host[c] = c != ',' && httpguts.ValidHostHeader(string(rune(c))) // a comma would make it a list
	}
	return token, host
}()

// TokenLen returns the length of the token, such as a name or a method, with
// which text begins.
func TokenLen[T Text](text T) int {
	for i := range len(text) {
		if !tokenBytes[text[i]] {
			return i
		}
	}
	return len(text)
}

// IsToken reports whether all of text is one token.
func IsToken[T Text](text T) bool { return len(text) > 0 && TokenLen(text) == len(text) }

// IsHost reports whether text may be the value of a Host field.
func IsHost[T Text](text T) bool {
	for i := range len(text) {
		if !hostBytes[text[i]] {
			return false
		}
	}
	return true
}

// ValueLen returns the number of bytes of p before the first that a value may
// not have: any control character but a tab.
func ValueLen(p []byte) int {
	const ones, highs = 0x0101010101010101, 0x8080808080808080
	i := 0
	for ; len(p)-i >= 8; i += 8 {
		word := binary.LittleEndian.Uint64(p[i:])
		// Subtracting borrows from a byte below a space, or from a DEL made zero.
		if ((word-ones*' ')|((word^ones*0x7f)-ones))&^word&highs != 0 {
			break
		}
	}
	for i < len(p) && (p[i] >= ' ' && p[i] != 0x7f || p[i] == '\t') {
		i++
	}
	return i
}

// Trim cuts spaces and tabs from both ends of text.
func Trim[T Text](text T) T {
	for len(text) > 0 && (text[0] == ' ' || text[0] == '\t') {
		text = text[1:]
	}
	for len(text) > 0 && (text[len(text)-1] == ' ' || text[len(text)-1] == '\t') {
		text = text[:len(text)-1]
	}
	return text
}

// Lower returns c in lower case, if it is an ASCII letter.
func Lower(c byte) byte {
	if c-'A' < 26 {
		return c | 0x20
	}
	return c
}

// EqualFold reports whether a and b differ at most in the case of ASCII letters.
func EqualFold[A, B Text](a A, b B) bool {
	if len(a) != len(b) {
		return false
	}
	for i := range len(a) {
		if a[i] != b[i] && Lower(a[i]) != Lower(b[i]) {
			return false
		}
	}
	return true
}

// Items yields the items of a value that is a list, without the empty ones.
func Items(value []byte) iter.Seq[[]byte] {
	return func(yield func([]byte) bool) {
		for len(value) > 0 {
			var item []byte
			item, value, _ = bytes.Cut(value, []byte{','})
			if item := Trim(item); len(item) > 0 && !yield(item) {
				return
			}
		}
	}
}

// HasItem reports whether a value that is a list has item, in any case.
func HasItem(value []byte, item string) bool {
	for have := range Items(value) {
		if EqualFold(have, item) {
			return true
		}
	}
	return false
}

// ParseLength reads the value of a Content-Length field, which is digits alone.
func ParseLength[T Text](value T) (length int64, ok bool) {
	for i := range len(value) {
		digit := int64(value[i] - '0')
		if digit > 9 || length > (math.MaxInt64-digit)/10 {
			return 0, false
		}
		length = length*10 + digit
	}
	return length, len(value) > 0
}
