"""Train a part-of-speech tagger on English EWT, and tag a sentence.

    python examples/tagger.py en_ewt-ud-train.conllu en_ewt-ud-test.conllu

The treebank is at github.com/UniversalDependencies/UD_English-EWT (CC BY-SA 4.0).
"""

import sys

from fastglm import CRF, read_conll

if len(sys.argv) != 3:
    sys.exit(__doc__)

tagger = CRF().fit(*read_conll(sys.argv[1]))
print(f"Test accuracy: {tagger.score(*read_conll(sys.argv[2])):.2%}")

words = "He sat on the mat".split()  # noqa: SIM905
for tags, probability in tagger.predict_nbest([words], 3)[0]:
    print(f"{probability:.3f}", *tags)
