package config

import "strings"

var separators = strings.NewReplacer("_", "", "-", "", " ", "")

// fold makes claim_wait, claim-wait and ClaimWait one key.
func fold(key string) string { return separators.Replace(strings.ToLower(key)) }

// maxTypos is how far a name may be from the one that is suggested for it.
const maxTypos = 2

// closest returns the candidate that name is most likely a misspelling of. Candidates are sorted, so ties are stable.
func closest(name string, candidates []string) (string, bool) {
	best, least := "", maxTypos+1
	for _, candidate := range candidates {
		if typos := editDistance(fold(name), fold(candidate)); typos < least {
			best, least = candidate, typos
		}
	}
	return best, best != ""
}

func editDistance(a, b string) int {
	row := make([]int, len(b)+1)
	for j := range row {
		row[j] = j
	}
	for i := range len(a) {
		diagonal := row[0]
		row[0]++
		for j := range len(b) {
			if a[i] != b[j] {
				diagonal++
			}
			diagonal, row[j+1] = row[j+1], min(diagonal, row[j]+1, row[j+1]+1)
		}
	}
	return row[len(b)]
}
