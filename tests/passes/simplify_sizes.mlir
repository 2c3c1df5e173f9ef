// RUN: corelane opt %s -p simplify-sizes,dead-code | filecheck %s

// CHECK-LABEL: @same_shape(
// CHECK-NOT: coreai.broadcast_to
// CHECK-NOT: coreai.get_shape
coreai.graph @same_shape(%arg0: tensor<?x3xf32>) -> (tensor<?x3xf32>) {
  %0 = coreai.exp %arg0 : tensor<?x3xf32> -> tensor<?x3xf32>
  %1 = coreai.get_shape %arg0 : tensor<?x3xf32> -> tensor<2xui32>
  %2 = coreai.cast %1 : tensor<2xui32> to tensor<2xsi32>
  %3 = coreai.constant dense<0> : tensor<1xsi32>
  %4 = coreai.constant dense<1> : tensor<1xsi32>
  %5 = coreai.slice %2, %3, %4, %4 : (tensor<2xsi32>, tensor<1xsi32>, tensor<1xsi32>, tensor<1xsi32>) -> tensor<1xsi32>
  %6 = coreai.shrink_dims %5, %3 : (tensor<1xsi32>, tensor<1xsi32>) to tensor<si32>
  %7 = coreai.cast %6 : tensor<si32> to tensor<ui32>
  %8 = coreai.expand_dims %7, %3 : (tensor<ui32>, tensor<1xsi32>) to tensor<1xui32>
  %9 = coreai.constant dense<3> : tensor<1xui32>
  %10 = coreai.constant dense<0> : tensor<si32>
  %11 = coreai.concat %10, %8, %9 : (tensor<si32>, tensor<1xui32>, tensor<1xui32>) -> tensor<2xui32>
  %12 = coreai.broadcast_to %0, %11 : (tensor<?x3xf32>, tensor<2xui32>) -> tensor<?x3xf32>
  coreai.output %12 : tensor<?x3xf32>
}

// The second size is read from a product, which is no longer needed.
// CHECK-LABEL: @one_size(
// CHECK: coreai.get_shape %arg0
// CHECK-NOT: coreai.get_shape
coreai.graph @one_size(%arg0: tensor<?x3xf32>) -> (tensor<si32>) {
  %0 = coreai.get_shape %arg0 : tensor<?x3xf32> -> tensor<2xui32>
  %1 = coreai.cast %0 : tensor<2xui32> to tensor<2xsi32>
  %2 = coreai.constant dense<0> : tensor<1xsi32>
  %3 = coreai.constant dense<1> : tensor<1xsi32>
  %4 = coreai.slice %1, %2, %3, %3 : (tensor<2xsi32>, tensor<1xsi32>, tensor<1xsi32>, tensor<1xsi32>) -> tensor<1xsi32>
  %5 = coreai.shrink_dims %4, %2 : (tensor<1xsi32>, tensor<1xsi32>) to tensor<si32>
  %6 = coreai.constant dense<[1, 0]> : tensor<2xui32>
  %7 = coreai.transpose %arg0, %6 : (tensor<?x3xf32>, tensor<2xui32>) -> tensor<3x?xf32>
  %8 = coreai.decomposable.broadcasting_batch_matmul %arg0, %7 : (tensor<?x3xf32>, tensor<3x?xf32>) -> tensor<?x?xf32>
  %9 = coreai.exp %8 : tensor<?x?xf32> -> tensor<?x?xf32>
  %10 = coreai.get_shape %9 : tensor<?x?xf32> -> tensor<2xui32>
  %11 = coreai.cast %10 : tensor<2xui32> to tensor<2xsi32>
  %12 = coreai.constant dense<2> : tensor<1xsi32>
  %13 = coreai.slice %11, %3, %12, %3 : (tensor<2xsi32>, tensor<1xsi32>, tensor<1xsi32>, tensor<1xsi32>) -> tensor<1xsi32>
  %14 = coreai.shrink_dims %13, %2 : (tensor<1xsi32>, tensor<1xsi32>) to tensor<si32>
  %15 = coreai.decomposable.broadcasting_mul %5, %14 : (tensor<si32>, tensor<si32>) -> tensor<si32>
  coreai.output %15 : tensor<si32>
}

// CHECK-LABEL: @arithmetic(
// CHECK-NEXT: coreai.constant dense<3>
// CHECK-NEXT: coreai.output
coreai.graph @arithmetic(%arg0: tensor<?xf32>) -> (tensor<si32>) {
  %0 = coreai.get_shape %arg0 : tensor<?xf32> -> tensor<1xui32>
  %1 = coreai.cast %0 : tensor<1xui32> to tensor<1xsi32>
  %2 = coreai.constant dense<0> : tensor<1xsi32>
  %3 = coreai.shrink_dims %1, %2 : (tensor<1xsi32>, tensor<1xsi32>) to tensor<si32>
  %4 = coreai.constant dense<3> : tensor<si32>
  %5 = coreai.decomposable.broadcasting_add %3, %4 : (tensor<si32>, tensor<si32>) -> tensor<si32>
  %6 = coreai.constant dense<0> : tensor<si32>
  %7 = coreai.constant dense<1> : tensor<si32>
  %8 = coreai.range %6, %5, %7 : (tensor<si32>, tensor<si32>, tensor<si32>) -> tensor<?xsi32>
  %9 = coreai.get_shape %8 : tensor<?xsi32> -> tensor<1xui32>
  %10 = coreai.cast %9 : tensor<1xui32> to tensor<1xsi32>
  %11 = coreai.shrink_dims %10, %2 : (tensor<1xsi32>, tensor<1xsi32>) to tensor<si32>
  %12 = coreai.decomposable.broadcasting_sub %11, %3 : (tensor<si32>, tensor<si32>) -> tensor<si32>
  coreai.output %12 : tensor<si32>
}

// x might have size 1.
// CHECK-LABEL: @other_input(
// CHECK: coreai.broadcast_to
coreai.graph @other_input(%arg0: tensor<?xf32>, %arg1: tensor<?xf32>) -> (tensor<?xf32>) {
  %0 = coreai.get_shape %arg1 : tensor<?xf32> -> tensor<1xui32>
  %1 = coreai.cast %0 : tensor<1xui32> to tensor<1xsi32>
  %2 = coreai.constant dense<0> : tensor<1xsi32>
  %3 = coreai.shrink_dims %1, %2 : (tensor<1xsi32>, tensor<1xsi32>) to tensor<si32>
  %4 = coreai.cast %3 : tensor<si32> to tensor<ui32>
  %5 = coreai.expand_dims %4, %2 : (tensor<ui32>, tensor<1xsi32>) to tensor<1xui32>
  %6 = coreai.broadcast_to %arg0, %5 : (tensor<?xf32>, tensor<1xui32>) -> tensor<?xf32>
  coreai.output %6 : tensor<?xf32>
}

// A range is empty, not negative, if x has fewer than 3 elements.
// CHECK-LABEL: @clamped(
// CHECK: coreai.range
coreai.graph @clamped(%arg0: tensor<?xf32>) -> (tensor<si32>) {
  %0 = coreai.get_shape %arg0 : tensor<?xf32> -> tensor<1xui32>
  %1 = coreai.cast %0 : tensor<1xui32> to tensor<1xsi32>
  %2 = coreai.constant dense<0> : tensor<1xsi32>
  %3 = coreai.shrink_dims %1, %2 : (tensor<1xsi32>, tensor<1xsi32>) to tensor<si32>
  %4 = coreai.constant dense<3> : tensor<si32>
  %5 = coreai.decomposable.broadcasting_sub %3, %4 : (tensor<si32>, tensor<si32>) -> tensor<si32>
  %6 = coreai.constant dense<0> : tensor<si32>
  %7 = coreai.constant dense<1> : tensor<si32>
  %8 = coreai.range %6, %5, %7 : (tensor<si32>, tensor<si32>, tensor<si32>) -> tensor<?xsi32>
  %9 = coreai.get_shape %8 : tensor<?xsi32> -> tensor<1xui32>
  %10 = coreai.cast %9 : tensor<1xui32> to tensor<1xsi32>
  %11 = coreai.shrink_dims %10, %2 : (tensor<1xsi32>, tensor<1xsi32>) to tensor<si32>
  %12 = coreai.decomposable.broadcasting_sub %11, %3 : (tensor<si32>, tensor<si32>) -> tensor<si32>
  coreai.output %12 : tensor<si32>
}

// CHECK-LABEL: @bias_spread_by_hand(
// CHECK-NEXT: broadcasting_add %arg0, %arg1
coreai.graph @bias_spread_by_hand(%x: tensor<?x3xf32>, %bias: tensor<3xf32>) -> tensor<?x3xf32> {
  %0 = coreai.get_shape %x : tensor<?x3xf32> -> tensor<2xui32>
  %1 = coreai.broadcast_to %bias, %0 : (tensor<3xf32>, tensor<2xui32>) -> tensor<?x3xf32>
  %2 = coreai.decomposable.broadcasting_add %x, %1 : (tensor<?x3xf32>, tensor<?x3xf32>) -> tensor<?x3xf32>
  coreai.output %2 : tensor<?x3xf32>
}

// If x has one row, the broadcast decides the shape of the sum.
// CHECK-LABEL: @bias_spread_to_another_shape(
// CHECK: coreai.broadcast_to
coreai.graph @bias_spread_to_another_shape(%x: tensor<?x3xf32>, %y: tensor<?x3xf32>, %bias: tensor<3xf32>) -> tensor<?x3xf32> {
  %0 = coreai.get_shape %y : tensor<?x3xf32> -> tensor<2xui32>
  %1 = coreai.broadcast_to %bias, %0 : (tensor<3xf32>, tensor<2xui32>) -> tensor<?x3xf32>
  %2 = coreai.decomposable.broadcasting_add %x, %1 : (tensor<?x3xf32>, tensor<?x3xf32>) -> tensor<?x3xf32>
  coreai.output %2 : tensor<?x3xf32>
}
