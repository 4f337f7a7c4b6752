package keys

import (
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/rcoord/rcoord/internal/errs"
)

func TestSlotMatchesTheClusterSpecification(t *testing.T) {
	require.EqualValues(t, 0x31C3, Slot("123456789"))
	require.Equal(t, Slot("user1000"), Slot("{user1000}.following"))
	require.Equal(t, Slot("{bar"), Slot("foo{{bar}}zap"))
	require.NotEqual(t, Slot("bar"), Slot("foo{}{bar}"))
}

// The stems are part of the stored format: replicas of different releases must agree on them.
func TestStemsAreStable(t *testing.T) {
	require.Equal(t, "sku:42:rcoord:{681}:", Stem("sku:42"))
	require.Equal(t, "a%7B}b:rcoord%:{3991}:", Stem("a{}b"))
}

func TestSiblingsShareTheSlotAndLeadBackToTheirKey(t *testing.T) {
	pieces := rapid.SampledFrom([]string{"a", "{", "}", ":", "%", "%7B", "%25", "订", "\x00"})
	rapid.Check(t, func(t *rapid.T) {
		var key string
		for _, piece := range rapid.SliceOfN(pieces, 1, 8).Draw(t, "pieces") {
			key += piece
		}
		sibling := Stem(key) + "lock-queue"
		require.Equal(t, Slot(key), Slot(sibling))
		require.Equal(t, key, MainOf(sibling))
		_, err := Main("", sibling)
		require.ErrorIs(t, err, errs.ErrInvalid)
	})
}

func TestPrefixNeedsACompleteTag(t *testing.T) {
	for _, prefix := range []string{"", "app:", "{app}:", "}"} {
		require.NoError(t, CheckPrefix(prefix), prefix)
	}
	for _, prefix := range []string{"{", "a{}:", "{app:"} {
		require.ErrorIs(t, CheckPrefix(prefix), errs.ErrInvalid, prefix)
	}
}
