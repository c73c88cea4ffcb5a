package spelling

import (
	"errors"
	"math"
	"regexp"
	"strconv"
	"strings"
)

var size = regexp.MustCompile(`^(\d+(?:\.\d{1,2})?) ?(?:([kmgt])i?)?b?$`)

// Size reads a count of bytes such as 4096, 64k, 10MB or 1.5GiB. Every unit is a
// power of 1024, as in nginx and Compose. No limit is -1, and the default is 0.
func (r Range) Size(text string) (int64, error) {
	switch {
	case Auto(text):
		return 0, nil
	case r == Limit && unlimited(text):
		return -1, nil
	}
	match := size.FindStringSubmatch(tidy(text))
	if match == nil {
		return 0, errors.New("want a size such as 4096, 64k or 10MB")
	}
	n, _ := strconv.ParseFloat(match[1], 64) // one that is too large is infinite
	if match[2] != "" {
		n = math.Ldexp(n, 10*(1+strings.Index("kmgt", match[2])))
	}
	switch {
	case n >= math.MaxInt64:
		return 0, errors.New("want a smaller size")
	case n >= 1:
		return int64(n), nil
	case r == Limit && n == 0:
		return -1, nil
	}
	return 0, errZero
}
