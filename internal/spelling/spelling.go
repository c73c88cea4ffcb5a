// Package spelling reads words, numbers and times as people type them, so that
// a flag and a config key take the same forms.
//
// An error says what is wanted, and leaves it to the caller to quote the text.
package spelling

import (
	"errors"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

var separators = strings.NewReplacer("_", "", "-", "", " ", "")

// Fold returns the form in which two spellings of one word are equal: in lower
// case, and without hyphens, underscores or spaces.
func Fold(word string) string {
	return separators.Replace(tidy(word))
}

func tidy(text string) string { return strings.ToLower(strings.TrimSpace(text)) }

// On reports whether text is a way to say yes.
func On(text string) bool {
	return slices.Contains([]string{"true", "yes", "on", "enable", "enabled"}, tidy(text))
}

// Off reports whether text is a way to say no.
func Off(text string) bool {
	return slices.Contains([]string{"false", "no", "off", "none", "disable", "disabled"}, tidy(text))
}

// Auto reports whether text asks for the default.
func Auto(text string) bool {
	return slices.Contains([]string{"auto", "default"}, tidy(text))
}

func unlimited(text string) bool {
	words := []string{"never", "forever", "unlimited", "nolimit", "infinite", "infinity", "inf"}
	return Off(text) || tidy(text) == "-1" || slices.Contains(words, Fold(text))
}

// Bool reads yes or no.
func Bool(text string) (bool, error) {
	text = tidy(text)
	switch {
	case On(text), text == "y", text == "1":
		return true, nil
	case Off(text), text == "n", text == "0":
		return false, nil
	}
	return false, errors.New("want true or false")
}

// Word returns the word of vocabulary that text spells, or else text.
//
// A vocabulary is a list of words between spaces, each followed by its synonyms,
// as in "v1=1=on v2=2 =off". The synonyms on and off cover all that [On] and
// [Off] accept.
func Word(text, vocabulary string) string {
	folded := Fold(text)
	switch {
	case On(text):
		folded = "on"
	case Off(text):
		folded = "off"
	case folded == "":
		return text
	}
	for entry := range strings.FieldsSeq(vocabulary) {
		synonyms := strings.Split(entry, "=")
		if slices.ContainsFunc(synonyms, func(s string) bool { return Fold(s) == folded }) {
			return synonyms[0]
		}
	}
	return text
}

// A Range says what zero, and the words for no limit, mean for a setting.
type Range int

// The ranges of numbers and times.
const (
	Positive Range = iota // neither is allowed
	OrZero                // zero is an ordinary value
	Limit                 // both mean that there is no limit
	OrNever               // the words do; zero could also mean "at once", and is refused
)

var errZero = errors.New("want more than 0 (leave it out for the default)")

// A comma or a dot between digits means different things in different countries.
var wholeNumber = regexp.MustCompile(`^([+-]?\d+(?:_\d+)*)(?:\.0)?$`)

// Int reads a whole number in decimal. No limit and the default are both 0.
func (r Range) Int(text string) (int, error) {
	if Auto(text) || r == Limit && unlimited(text) {
		return 0, nil
	}
	match := wholeNumber.FindStringSubmatch(tidy(text))
	if match == nil {
		return 0, errors.New("want a whole number in plain digits")
	}
	n, err := strconv.Atoi(strings.ReplaceAll(match[1], "_", ""))
	switch {
	case err != nil:
		return 0, errors.New("want a smaller number")
	case n < 0:
		return 0, errors.New("want a number that is not negative")
	case n == 0 && (r == Positive || r == OrNever):
		return 0, errZero
	}
	return n, nil
}
