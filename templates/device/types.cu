// The vocabulary of every kernel. Source includes no header, so it all starts here.

typedef signed char i8;
typedef unsigned char u8;
typedef short i16;
typedef unsigned short u16;
typedef int i32;
typedef unsigned int u32;
typedef long long i64;
typedef unsigned long long u64;
typedef float f32;
typedef double f64;
struct f16 {
    u16 bits;
};
struct bf16 {
    u16 bits;
};
struct f8_e4m3 {
    u8 bits;
};
struct f8_e5m2 {
    u8 bits;
};

#define DEVICE __device__ __forceinline__
#define OUT_OF_LINE static __device__ __attribute__((noinline))
// The launch bounds. A kernel that holds its data in registers asks for 1 block an SM after its
// threads, so that the compiler does not spill to fit more.
#define KERNEL(...) extern "C" __global__ void __launch_bounds__(__VA_ARGS__)

template <class A, class B> constexpr bool same = false;
template <class A> constexpr bool same<A, A> = true;
template <class T> constexpr bool is_half = same<T, f16> || same<T, bf16>;
template <class T> constexpr bool is_fp8 = same<T, f8_e4m3> || same<T, f8_e5m2>;
template <class T>
constexpr bool is_floating = is_half<T> || is_fp8<T> || same<T, f32> || same<T, f64>;

template <bool FIRST, class A, class B> struct Choice { typedef A Type; };
template <class A, class B> struct Choice<false, A, B> { typedef B Type; };
template <bool FIRST, class A, class B> using Either = typename Choice<FIRST, A, B>::Type;

// N elements that move in one access, when they fit 16 bytes.
template <class T, int N> struct alignas(sizeof(T) * N < 16 ? sizeof(T) * N : 16) Vector {
    T at[N];
};

// So many bytes, as the registers that hold them.
template <int BYTES>
using Bits = Either<BYTES == 1, u8, Either<BYTES == 2, u16, Vector<u32, (BYTES + 3) / 4>>>;

template <class To, class From> DEVICE To bit_cast(const From &from) {
    static_assert(sizeof(To) == sizeof(From), "a cast keeps the size");
    To to;
    memcpy(&to, &from, sizeof to);
    return to;
}

template <class T> DEVICE T lesser(T a, T b) { return a < b ? a : b; }
template <class T> DEVICE T greater(T a, T b) { return a > b ? a : b; }
template <class T> DEVICE T within(T x, T low, T high) { return lesser(greater(x, low), high); }

template <int I> struct Constant { static constexpr int value = I; };

// A loop whose counter is a type, so that the body can pick a type by it.
template <int FROM, int TO, class Body> DEVICE void for_each(const Body &body) {
    if constexpr (FROM < TO) {
        body(Constant<FROM>());
        for_each<FROM + 1, TO>(body);
    }
}
