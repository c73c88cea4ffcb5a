package sim

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"strconv"
	"time"

	"github.com/percore/percore/sim/internal/choice"
)

// A plan is a Config with its defaults, as the environment has amended it.
type plan struct {
	Config
	firstSeed uint64
	traceFile string
	replaying bool
	replay    []choice.Choice
}

func planOf(config Config) (plan, error) {
	if config.Seeds < 0 || config.TimeLimit < 0 {
		return plan{}, errors.New("Config.Seeds and TimeLimit cannot be negative")
	}
	p := plan{Config: config, firstSeed: 1, traceFile: os.Getenv("PERCORE_TRACE")}
	p.Seeds, p.TimeLimit = cmp.Or(p.Seeds, 100), cmp.Or(p.TimeLimit, time.Hour)
	err := errors.Join(
		fromEnvironment("PERCORE_SEED", "a whole number", func(text string) (err error) {
			p.firstSeed, err = strconv.ParseUint(text, 10, 64)
			p.Seeds = 1
			return err
		}),
		fromEnvironment("PERCORE_SEEDS", "a whole number above zero", func(text string) (err error) {
			p.Seeds, err = strconv.Atoi(text)
			if err == nil && p.Seeds < 1 {
				return strconv.ErrRange
			}
			return err
		}),
		fromEnvironment("PERCORE_TWICE", "1 or 0", func(text string) (err error) {
			p.Twice, err = strconv.ParseBool(text)
			return err
		}),
		fromEnvironment("PERCORE_CHOICES", "what a failure has printed", func(text string) (err error) {
			p.replay, err = choice.Parse(text)
			p.replaying, p.Seeds = true, 1
			return err
		}),
	)
	return p, err
}

func fromEnvironment(name, want string, parse func(text string) error) error {
	if text := os.Getenv(name); text != "" && parse(text) != nil {
		return fmt.Errorf("%s is %q: want %s", name, text, want)
	}
	return nil
}
