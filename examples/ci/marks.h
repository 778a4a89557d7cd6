int total_of(int count);
int first_of(int count);
