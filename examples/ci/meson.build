project('marks', 'c')
program = executable('test_marks', 'test_marks.c', 'marks.c')
test('total', program, args: 'total')
test('first', program, args: 'first')
