import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from sedstream.decoder import MAX_BACKDATE_S, Decoder, Rule

HOP_S = 0.25
SLOT = np.array([0])


def plainly(scores, rule):
    """The same rule, a frame at a time: (onset, offset or -1, frame, peak)."""
    needed, gap = (max(1, round(seconds / HOP_S)) for seconds in (rule.min_duration_s, rule.min_gap_s))
    decisions, start, onset, last, sure, peak = [], None, None, 0, 0, 0
    for frame, score in enumerate(scores):
        if score >= min(rule.release, rule.threshold):
            if start is None:
                start, sure, peak = frame, 0, 0
            last, peak, sure = frame, max(peak, score), sure + (score >= rule.threshold)
            if onset is None and sure >= needed:
                lead = min(gap, round(rule.lead_s / HOP_S))
                onset = max(0, start - lead, frame - needed - round(MAX_BACKDATE_S / HOP_S))
                decisions.append((onset, -1, frame, peak))
        elif start is not None and frame - last >= gap:
            decisions += [] if onset is None else [(onset, last + 1, frame, peak)]
            start = onset = None
    return decisions + ([] if onset is None else [(onset, last + 1, len(scores) - 1, peak)])


levels = st.sampled_from([0.125, 0.25, 0.5, 0.75, 1.0])
seconds = st.sampled_from([0, 0.25, 0.5, 1.0])
rules = st.builds(Rule, levels, levels, seconds, seconds, seconds)
frames = st.lists(st.tuples(*[st.sampled_from([0, 0, 0.25, 0.375, 0.5, 1.0])] * 2), min_size=1, max_size=80)


@given(frames, st.tuples(rules, rules), st.sets(st.integers(1, 79)))
def test_it_agrees_with_a_plain_loop_however_the_frames_are_chunked(rows, two_rules, cuts):
    scores, decoder = np.array(rows, np.float32), Decoder(two_rules, HOP_S)
    pieces = np.split(scores, sorted(cut for cut in cuts if cut < len(scores)))
    decisions = np.concatenate([*(decoder.step(SLOT, piece[None]) for piece in pieces), decoder.close(0)])
    assert list(decisions["frame"]) == sorted(decisions["frame"])
    for label, rule in enumerate(two_rules):
        own = decisions[decisions["label"] == label]
        assert own[["onset", "offset", "frame", "score"]].tolist() == plainly(scores[:, label], rule)


def test_an_onset_is_announced_when_sure_and_dated_back():
    decoder = Decoder([Rule(0.8, 0.3, min_duration_s=0.5, min_gap_s=0.5)], HOP_S)
    scores = np.array([0, 0.4, 0.5, 0.9, 0.1, 0.9, 0.4, 0, 0, 0], np.float32)
    decisions = decoder.step(SLOT, scores[None, :, None])
    assert decisions[["onset", "offset", "frame"]].tolist() == [(1, -1, 5), (1, 7, 8)]


def test_slots_keep_their_own_clocks_and_rules():
    decoder = Decoder([Rule()], HOP_S, slots=3)
    decoder.set_rules(1, [Rule(0.9, 0.9)])
    decoder.step(np.array([2]), np.zeros((1, 5, 1), np.float32))
    decisions = decoder.step(np.array([2, 1, 0]), np.full((3, 1, 1), 0.7, np.float32))
    assert decisions[["slot", "onset"]].tolist() == [(2, 5), (0, 0)]
