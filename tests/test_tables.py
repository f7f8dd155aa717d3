from gmiou_mmrotate.tables import table_lines


def test_names_are_flush_left_and_numbers_flush_right():
    rows = [["class", "AP", "F1"], ["ship", "100.00", "5"], ["mean", "7.50", ""]]
    assert table_lines(rows, indent=" ") == [
        " class      AP  F1",
        " ship   100.00   5",
        " mean     7.50",
    ]
