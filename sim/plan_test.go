package sim

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestTheEnvironmentChoosesTheSeeds(t *testing.T) {
	t.Setenv("PERCORE_CHOICES", "")
	for _, c := range []struct {
		seed, seeds  string
		first, count int
	}{{"", "", 1, 7}, {"0", "", 0, 1}, {"", "50", 1, 50}, {"500001", "50", 500001, 50}} {
		t.Setenv("PERCORE_SEED", c.seed)
		t.Setenv("PERCORE_SEEDS", c.seeds)
		p, err := planOf(Config{Seeds: 7})
		require.NoError(t, err)
		assert.Equal(t, [2]int{c.first, c.count}, [2]int{int(p.firstSeed), p.Seeds})
	}
}

func TestABadVariableIsNamed(t *testing.T) {
	for name, value := range map[string]string{"PERCORE_SEED": "-1", "PERCORE_SEEDS": "0", "PERCORE_TWICE": "twice", "PERCORE_CHOICES": "reset/db"} {
		t.Run(name, func(t *testing.T) {
			t.Setenv(name, value)
			_, err := planOf(Config{})
			assert.ErrorContains(t, err, name+` is "`+value+`": want`)
		})
	}
}
