package field

import (
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/net/http/httpguts"
)

func TestValueEndsAtEveryControlCharacterInEveryPlace(t *testing.T) {
	for _, filler := range []string{"a", " ", "\t", "\x80", "\xff", "~"} {
		for at := range 20 {
			for c := range 256 {
				value := []byte(strings.Repeat(filler, 20))
				value[at] = byte(c)
				want := at
				if httpguts.ValidHeaderFieldValue(string(value)) {
					want = len(value)
				}
				require.Equal(t, want, ValueLen(value), "%q", value)
			}
		}
	}
}

func TestLengthIsDigitsAlone(t *testing.T) {
	for _, text := range []string{"0", "007", "9223372036854775807"} {
		want, _ := strconv.ParseInt(text, 10, 64)
		got, ok := ParseLength(text)
		assert.True(t, ok, text)
		assert.Equal(t, want, got)
	}
	for _, text := range []string{"", "+1", "-1", "1 ", "1,1", "0x1", "1_0", "9223372036854775808", "18446744073709551617"} {
		_, ok := ParseLength(text)
		assert.False(t, ok, text)
	}
}

func TestListKeepsOrderAndCaseAsItGrows(t *testing.T) {
	var l List
	for i := range 100 {
		Add(&l, "X-"+strconv.Itoa(i), strings.Repeat("v", i))
	}
	Add(&l, "hOsT", "a")
	l.Remove(func(f *Field) bool { return len(f.Value)%2 == 0 })
	require.Len(t, l.Fields, 51)
	assert.Equal(t, "X-1", string(l.Fields[0].Name))
	assert.Equal(t, 49, l.Index("x-99"))
	assert.Equal(t, "hOsT", string(l.First(Host).Name))
	assert.Nil(t, l.First(Date))
}
