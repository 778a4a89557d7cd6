import marks


def test_total():
    marks.total(4)


def test_first():
    marks.first(4)
